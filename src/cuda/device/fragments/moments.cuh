// The statistics of a normalization, gathered by the convolution before it.
//
// Each block sums its outputs and their squares over all its tiles of a sample, and writes one
// part. Parts cover unequal numbers of pixels, so the sums are scaled as if they were equal: the
// parts then merge to the right mean and variance, though a part's own may be negative.
#pragma once

#include "device/fragments/fragments.cuh"

struct NoMoments {};

/// They are the last two outputs of the layer. The block's first kWarps warps gather them, and warp
/// w has tile w % kBlockTiles of the block's filters.
template <class Config, int kWarps, int kBlockTiles = 1, bool kHasOtherWarps = false>
class Moments {
  static constexpr int kTileFilters = Config::kTileFilters;

 public:
  /// Each warp's sums and sums of squares.
  using Shared =
      typename Choose<Config::kGathersMoments, float2[kWarps][kTileFilters], NoMoments>::Result;

  /// This block is number `block` of the `blocks` that work on its filters.
  INLINE Moments(Shared& shared, int block, int blocks)
      : shared_(shared), block_(block), blocks_(blocks) {}

  template <class Outputs>
  INLINE void add(int span, const Outputs& outputs) {
#pragma unroll
    for (int i = 0; i < kRun && Config::kGathersMoments; ++i) {
      const float x = outputs.of[0].template value<Own::kType>(i);
      sums_[span * kRun + i] += x;
      squares_[span * kRun + i] = fmaf(x, x, squares_[span * kRun + i]);
    }
  }

  /// Writes the parts of all samples before `sample`, also of those that this block has not seen.
  /// The warps wait for each other in every sample.
  INLINE void close_before(int sample, const Arguments& arguments, int filter_block) {
    if constexpr (Config::kGathersMoments) {
#pragma unroll 1
      for (; sample_ < sample; ++sample_) {
#pragma unroll
        for (int i = 0; i < kChannels; ++i) {
          const float2 totals{across_rows(sums_[i]), across_rows(squares_[i])};
          const int column = Fragments<Config, 1>::column_of(0, i / kRun) + i % kRun;
          if (threadIdx.x % 32 < 4) shared_[threadIdx.x / 32][column] = totals;
          sums_[i] = squares_[i] = 0;
        }
        sync_warps();
        for (unsigned column = threadIdx.x; column < kBlockFilters; column += 32 * kWarps) {
          float sum = 0, square = 0;
#pragma unroll
          for (int warp = 0; warp < kWarps; warp += kBlockTiles) {
            const float2 totals = shared_[warp + column / kTileFilters][column % kTileFilters];
            sum += totals.x, square += totals.y;
          }
          const int channel = filter_block * kBlockFilters + column;
          if (channel < Own::kChannels) store(arguments, channel, sum, square);
        }
        sync_warps();
      }
    }
  }

 private:
  using Own = Epilogue<Config::kFirstStage>;
  static constexpr int kRun = Config::kRun, kChannels = kTileFilters / 4;
  static constexpr int kBlockFilters = kBlockTiles * kTileFilters;
  static constexpr View kView = kOutputs[kOutputCount - 1];
  static constexpr Size kParts = kView.size.h;

  /// Teams may come here from different calls, which only a barrier that is not aligned allows.
  static INLINE void sync_warps() {
    if constexpr (kHasOtherWarps)
      asm volatile("barrier.sync 1, %0;" ::"n"(32 * kWarps) : "memory");
    else
      __syncthreads();
  }

  static INLINE float across_rows(float x) {
#pragma unroll
    for (int distance = 4; distance < 32; distance *= 2) x += __shfl_xor_sync(~0u, x, distance);
    return x;
  }

  /// Parts beyond the last block's are empty.
  INLINE void store(const Arguments& arguments, int channel, float sum, float square) const {
    constexpr float kPerPixel = double(kParts) / volume(Config::kSumsSize);
    const float mean = sum * kPerPixel, variance = fmaf(-mean, mean, square * kPerPixel);
#pragma unroll 1
    for (int part = block_; part < kParts; part += blocks_) {
      const i64 at =
          offset_of<kView>(Position{sample_, 0, part, 0}) + channel * kView.channel_stride;
      static_cast<float*>(arguments.output(kOutputCount - 2))[at] = part == block_ ? mean : 0;
      static_cast<float*>(arguments.output(kOutputCount - 1))[at] = part == block_ ? variance : 0;
    }
  }

  Shared& shared_;
  const int block_, blocks_;
  int sample_ = 0;
  float sums_[kChannels] = {}, squares_[kChannels] = {};
};
