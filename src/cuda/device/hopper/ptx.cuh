// sm_90's asynchronous machinery: barriers, the copy engine (TMA), clusters and wgmma.
#pragma once

#include "device/common/copies.cuh"
#include "device/common/launch.cuh"

/// The warp's index, in a form that the compiler knows to be the same in all its lanes.
INLINE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

/// True in one lane of the warp, always the same.
INLINE bool elect_one() {
  int elected;
  asm volatile("{.reg .pred p; elect.sync _|p, 0xffffffff; selp.b32 %0, 1, 0, p;}" : "=r"(elected));
  return elected;
}

/// The same place in the shared memory of another block of the cluster.
INLINE unsigned address_in_block(const void* pointer, int rank) {
  unsigned address;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(address)
      : "r"(shared_address(pointer)), "r"(rank));
  return address;
}

struct Barrier {
  u64 state;

  INLINE void init(int arrivals) {
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals)
                 : "memory");
  }
  INLINE void arrive() {
    asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  INLINE void arrive_in_block(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(this, rank))
                 : "memory");
  }
  /// Arrives, and holds the phase open until copies have delivered `bytes`.
  INLINE void expect(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }
  /// Waits until phase number `phase` is over. Only its parity is compared, so the phase before it
  /// must be known to be over.
  INLINE void wait(unsigned phase) {
    asm volatile(
        "{.reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again;}" ::
            "r"(shared_address(this)),
        "r"(phase & 1)
        : "memory");
  }
};

/// Makes this thread's writes to shared memory visible to the copy engine and the tensor cores.
INLINE void fence_for_async_units() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/// Waits until every block of the cluster has initialised its barriers.
INLINE void sync_cluster_barriers() {
  asm volatile(
      "fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned;"
      "barrier.cluster.wait.aligned;" ::
          : "memory");
}

INLINE void store_to_block(int rank, uint4* place, uint4 value, Barrier& arrived) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [%0], {%2, %3, %4, %5}, "
      "[%1];" ::"r"(address_in_block(place, rank)),
      "r"(address_in_block(&arrived, rank)), "r"(value.x), "r"(value.y), "r"(value.z), "r"(value.w)
      : "memory");
}

INLINE void copy_bytes(void* to, const void* from, int bytes, Barrier& arrived) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&arrived))
      : "memory");
}

/// One read of L2 fills the same place in the first `blocks` blocks of the cluster.
INLINE void multicast_bytes(void* to, const void* from, int bytes, Barrier& arrived, int blocks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
      " [%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
      "l"(from), "r"(bytes), "r"(shared_address(&arrived)), "h"((unsigned short)((1 << blocks) - 1))
      : "memory");
}

/// Starts the whole pieces of 16 bytes in a range on their way into L2.
INLINE void prefetch_bytes(const void* begin, const void* end) {
  const u64 first = (u64(begin) + 15) & ~15ull, last = u64(end) & ~15ull;
  if (first < last)
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(first),
                 "r"(unsigned(last - first)));
}

INLINE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

// The tensor copies fill whatever lies outside the tensor with zeros.

INLINE void copy_matrix_rows(void* to, const TensorMap& map, int channel, int row,
                             Barrier& arrived) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4}], [%2];" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&arrived)), "r"(channel), "r"(row)
      : "memory");
}

INLINE void copy_box(void* to, const TensorMap& map, int channel, Position corner,
                     Barrier& arrived) {
  asm volatile(
      "cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%3, %4, %5, %6, %7}], [%2];" ::"r"(shared_address(to)),
      "l"(&map), "r"(shared_address(&arrived)), "r"(channel), "r"(corner.w), "r"(corner.h),
      "r"(corner.d), "r"(corner.sample)
      : "memory");
}

/// Walks the map's bounding box from `first`, across rows and samples, and reads each pixel at
/// `offset` from there. Maps without a depth axis allow larger paddings and offsets.
template <bool kHasDepth>
INLINE void copy_im2col(void* to, const TensorMap& map, int channel, Position first, Spatial offset,
                        Barrier& arrived) {
  const unsigned short d = offset.d, h = offset.h, w = offset.w;
  if constexpr (kHasDepth)
    asm volatile(
        "cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6, %7}], [%2], {%8, %9, %10};" ::"r"(shared_address(to)),
        "l"(&map), "r"(shared_address(&arrived)), "r"(channel), "r"(first.w), "r"(first.h),
        "r"(first.d), "r"(first.sample), "h"(w), "h"(h), "h"(d)
        : "memory");
  else
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes"
        " [%0], [%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(to)),
        "l"(&map), "r"(shared_address(&arrived)), "r"(channel), "r"(first.w), "r"(first.h),
        "r"(first.sample), "h"(w), "h"(h)
        : "memory");
}

/// Tells wgmma where an operand lies in shared memory.
struct Descriptor {
  unsigned low, high;

  /// Rows of kRowBytes, swizzled as the copy engine does it, in groups of 8. On sm_90 the swizzle
  /// depends on the address alone, so an operand may start at any row and groups may lie any number
  /// of rows apart. That is observed, not specified: the window family's tests hold it.
  template <int kRowBytes>
  static INLINE Descriptor swizzled(const void* start, int group_bytes) {
    constexpr unsigned kMode = kRowBytes == 128 ? 1 : kRowBytes == 64 ? 2 : 3;
    return {encode(start) | 1u << 16, unsigned(group_bytes) / 16 | kMode << 30};
  }

  /// Adjacent rows of 16 bytes. Their second halves are set by with_halves_apart().
  static INLINE Descriptor unswizzled(const void* start) { return {encode(start), 8}; }

  INLINE Descriptor with_halves_apart(int bytes) const { return {low + (bytes / 16 << 16), high}; }
  INLINE Descriptor operator+(unsigned bytes) const { return {low + bytes / 16, high}; }
  INLINE u64 bits() const { return u64(high) << 32 | low; }

 private:
  static INLINE unsigned encode(const void* start) {
    return (shared_address(start) & 0x3ffff) / 16;
  }
};

INLINE void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
INLINE void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// Waits until at most kPending committed groups are still running.
template <int kPending>
INLINE void await_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

/// Keeps the compiler from reading an accumulator before await_products().
INLINE void pin(int& sum) { asm volatile("" : "+r"(sum)::"memory"); }
INLINE void pin(float& sum) { asm volatile("" : "+f"(sum)::"memory"); }
