// The statistics of a normalization, gathered by the convolution before it.
//
// Each consumer warp sums its outputs and their squares over all its tiles of a sample, and writes
// one part. Parts cover unequal numbers of pixels, so the sums are scaled as if they were equal:
// the parts then merge to the right mean and variance, though a part's own may be negative.
#pragma once

#include "device/fragments/fragments.cuh"

/// They are the last two outputs of the layer.
template <class Config>
class Moments {
 public:
  /// This warp is number `warp` of the `warps` that work on its filters.
  INLINE Moments(int warp, int warps) : warp_(warp), warps_(warps) {}

  template <class Outputs>
  INLINE void add(int span, const Outputs& outputs) {
#pragma unroll
    for (int i = 0; i < kRun; ++i) {
      const float x = outputs.of[0].template value<Own::kType>(i);
      sums_[span * kRun + i] += x;
      squares_[span * kRun + i] = fmaf(x, x, squares_[span * kRun + i]);
    }
  }

  /// Writes the parts of all samples before `sample`, also of those that this warp has not seen.
  INLINE void close_before(int sample, const Arguments& arguments, int filter_tile) {
#pragma unroll 1
    for (; sample_ < sample; ++sample_) {
      // The eight lanes that share a channel end with its totals, and keep one channel in eight.
      float sums[kKept] = {}, squares[kKept] = {};
#pragma unroll
      for (int i = 0; i < kChannels; ++i) {
        const float sum = across_rows(sums_[i]), square = across_rows(squares_[i]);
        if (threadIdx.x % 32 / 4 == i % 8) sums[i / 8] = sum, squares[i / 8] = square;
        sums_[i] = squares_[i] = 0;
      }
#pragma unroll
      for (int kept = 0; kept < kKept; ++kept) {
        const int i = 8 * kept + threadIdx.x % 32 / 4;
        const int channel = Fragments<Config, 1>::column_of(filter_tile, i / kRun) + i % kRun;
        if (i < kChannels && channel < Own::kChannels)
          store(arguments, channel, sums[kept], squares[kept]);
      }
    }
  }

 private:
  using Own = Epilogue<Config::kFirstStage>;
  static constexpr int kRun = Config::kRun;
  static constexpr int kChannels = Config::kTileFilters / 4, kKept = ceil_div(kChannels, 8);
  static constexpr View kView = kOutputs[kOutputCount - 1];
  static constexpr int kParts = kView.size.h;

  static INLINE float across_rows(float x) {
#pragma unroll
    for (int distance = 4; distance < 32; distance *= 2) x += __shfl_xor_sync(~0u, x, distance);
    return x;
  }

  /// Parts beyond the last warp's are empty.
  INLINE void store(const Arguments& arguments, int channel, float sum, float square) const {
    constexpr float kPerPixel = double(kParts) / volume(Config::kSumsSize);
    const float mean = sum * kPerPixel, variance = fmaf(-mean, mean, square * kPerPixel);
#pragma unroll 1
    for (int part = warp_; part < kParts; part += warps_) {
      const i64 at =
          offset_of<kView>(Position{sample_, 0, part, 0}) + channel * kView.channel_stride;
      static_cast<float*>(arguments.output(kOutputCount - 2))[at] = part == warp_ ? mean : 0;
      static_cast<float*>(arguments.output(kOutputCount - 1))[at] = part == warp_ ? variance : 0;
    }
  }

  const int warp_, warps_;
  int sample_ = 0;
  float sums_[kChannels] = {}, squares_[kChannels] = {};
};
