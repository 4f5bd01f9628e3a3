// Copies from global to shared memory, which are asynchronous from sm_80 on.
#pragma once

#include "device/common/types.cuh"

INLINE unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }
INLINE char* shared_pointer(unsigned address) {
  return static_cast<char*>(__cvta_shared_to_generic(address));
}

/// Starts to copy the first `bytes` of an aligned piece.
INLINE void copy_piece(char* to, const char* from, int bytes) {
#if QFUSE_SM >= 80
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from),
               "r"(bytes)
               : "memory");
#else
  if (bytes == 16)
    *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(from);
  else
    for (int i = 0; i < bytes; ++i) to[i] = from[i];
#endif
}

/// Starts to copy an aligned piece of 16 bytes, or if `wanted` is 0, to fill it with zeros.
INLINE void copy_piece_or_zeros(char* to, const char* from, unsigned wanted) {
#if QFUSE_SM >= 80
  asm volatile(
      "{.reg .pred p; setp.eq.b32 p, %2, 0; cp.async.cg.shared.global [%0], [%1], 16, p;}" ::"r"(
          shared_address(to)),
      "l"(from), "r"(wanted)
      : "memory");
#else
  *reinterpret_cast<uint4*>(to) = wanted ? *reinterpret_cast<const uint4*>(from) : uint4{};
#endif
}

/// Starts to copy the first `bytes` of an aligned piece of 4, 8 or 16, and to fill the rest with
/// zeros. From sm_80 on only.
template <int kBytes>
INLINE void copy_with_zeros(char* to, const char* from, int bytes) {
  if constexpr (kBytes == 16)
    copy_piece(to, from, bytes);
  else
    asm volatile("cp.async.ca.shared.global [%0], [%1], %3, %2;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "n"(kBytes)
                 : "memory");
}

/// Starts this thread's share of a block's copy of whole pieces.
template <int kThreads>
INLINE void copy_together(void* to, const void* from, int bytes) {
  for (int i = 16 * threadIdx.x; i < bytes; i += 16 * kThreads)
    copy_piece(static_cast<char*>(to) + i, static_cast<const char*>(from) + i, 16);
}

INLINE void commit_copies() {
#if QFUSE_SM >= 80
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most kPending committed groups of this thread's copies are still running.
template <int kPending>
INLINE void await_copies() {
#if QFUSE_SM >= 80
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
#endif
}
