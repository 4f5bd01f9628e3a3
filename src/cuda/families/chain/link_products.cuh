// How a link multiplies pixels in registers by weights in shared memory, on either kind of tensor
// cores. Both take the same words of pixels, read the same weights, and leave the same sums.
//
// LinkProducts supplies:
//   Constants                          the links' weights and tables in shared memory
//   multiply<Link>(sums, kept, ...)    one tile of filters
#pragma once

#include "device/fragments/mma_sync.cuh"
#include "device/hopper/ptx.cuh"

/// For each of a thread's two pixels, the words of all tensors that links read.
using KeptWords = unsigned[2][kKeptWords];

/// Where a step of 32 bytes starts among a link's weights: see hopper/reduction.h.
template <class Own>
constexpr int offset_of_step(int tile, int step) {
  constexpr int kStepsPerChunk = Own::kChunkBytes / 32;
  const int chunk = (tile * Own::kSteps + step) / kStepsPerChunk;
  return chunk * Own::kWidth * Own::kChunkBytes + step % kStepsPerChunk * 32;
}

/// Where this block's weights and tables start.
INLINE const char* constants_of_slice(const Arguments& arguments) {
  return arguments.weights + kHeadBytes + (kSlices > 1 ? i64(blockIdx.y) * kLinkBytes : 0);
}

/// With wgmma. The copy engine brings each link's constants, and a link waits only for its own.
struct GroupLinkProducts {
  struct alignas(1024) Constants {
    char bytes[kLinkBytes];
    Barrier arrived[kParts];

    INLINE void init_barriers() {
      for (Barrier& barrier : arrived) barrier.init(1);
      fence_for_async_units();
    }

    INLINE void load(const Arguments& arguments) {
      for_each_index<kParts - kFirstLink>([&]<int kIndex>() {
        using Own = Link<kFirstLink + kIndex>;
        Barrier& done = arrived[kFirstLink + kIndex];
        done.expect(Own::kBytes);
        copy_bytes(bytes + Own::kWeightsAt, constants_of_slice(arguments) + Own::kWeightsAt,
                   Own::kBytes, done);
      });
    }

    /// By all threads of a block, which must then synchronize.
    template <int kBlockThreads>
    INLINE void load_together(const Arguments& arguments) {
      if (warp_index() == 0 && elect_one()) init_barriers(), load(arguments);
    }

    INLINE void await(int part) { arrived[part].wait(0); }
  };

  template <class Own, class Sum, int kCount>
  static INLINE void multiply(Sum (&sums)[kCount], KeptWords& kept, const char* weights, int tile) {
    const Descriptor filters =
        Descriptor::swizzled<Own::kChunkBytes>(weights, 8 * Own::kChunkBytes);
    // The compiler must not compute an operand between the fence and its product.
#pragma unroll
    for (int word = 0; word < 2 * Own::kSteps; ++word)
      asm volatile("" : "+r"(kept[0][Own::kSource + word]), "+r"(kept[1][Own::kSource + word]));
    __syncwarp();
    begin_products();
#pragma unroll
    for (int step = 0; step < Own::kSteps; ++step) {
      const int word = Own::kSource + 2 * step;
      const unsigned words[4] = {kept[0][word], kept[1][word], kept[0][word + 1],
                                 kept[1][word + 1]};
      Own::wgmma(sums, words, (filters + offset_of_step<Own>(tile, step)).bits(), step > 0);
    }
    commit_products();
    await_products<0>();
#pragma unroll
    for (Sum& sum : sums) pin(sum);
  }
};

/// With mma.sync. Each warp reads the weights for its own 16 pixels.
struct WarpLinkProducts {
  struct alignas(128) Constants {
    char bytes[kLinkBytes];

    template <int kBlockThreads>
    INLINE void load_together(const Arguments& arguments) {
      copy_together<kBlockThreads>(bytes, constants_of_slice(arguments), kLinkBytes);
      commit_copies();
      await_copies<0>();
    }

    INLINE void await(int) {}
  };

  template <class Own, class Sum, int kCount>
  static INLINE void multiply(Sum (&sums)[kCount], KeptWords& kept, const char* weights, int tile) {
    // A lane names 16 bytes of one of 16 filters. The swizzle repeats after 8 of those.
    const unsigned lane = threadIdx.x % 32, row = (lane / 16 * 8 + lane % 8) * Own::kChunkBytes;
    const unsigned piece = row + (lane / 8 % 2 * 16 ^ row / 128 * 16 % Own::kChunkBytes);
#pragma unroll
    for (Sum& sum : sums) sum = 0;
    __syncwarp();
#pragma unroll
    for (int step = 0; step < Own::kSteps; ++step) {
      const int word = Own::kSource + 2 * step, start = offset_of_step<Own>(tile, step);
      const int in_chunk = start % Own::kChunkBytes;
      const uint4 pixels{kept[0][word], kept[1][word], kept[0][word + 1], kept[1][word + 1]};
#pragma unroll
      for (int first = 0; first < Own::kWidth; first += 16) {
        const uint4 filters = load_matrices(weights + (piece ^ in_chunk) +
                                            (start - in_chunk + first * Own::kChunkBytes));
        multiply_matrices<Own::kOperandType>(&sums[first / 2], pixels, {filters.x, filters.y});
        multiply_matrices<Own::kOperandType>(&sums[first / 2 + 4], pixels, {filters.z, filters.w});
      }
    }
  }
};

using LinkProducts = Choose<kLinksOnWgmma, GroupLinkProducts, WarpLinkProducts>::Result;
using LinkConstants = LinkProducts::Constants;
