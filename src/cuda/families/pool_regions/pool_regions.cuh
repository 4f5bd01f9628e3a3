// plan::PoolRegions: a thread pools one channel of one bin. The weights hold the regions' scale.
#include "device/common/elements.cuh"

constexpr View kRegions = kOperands[0], kResult = kOutputs[0];

/// The two pixels around a point, along one axis.
struct Taps {
  bool is_inside;
  int index[2];
  float weight[2];
};

/// One side of a bin. Its arithmetic is not fused, as it decides which pixels are read.
template <int kBins, Size kExtent>
struct Side {
  float start, length;
  int points;

  INLINE Side(float from, float to, float scale, int bin) {
    constexpr float kShift = kHalfPixel ? 0.5f : 0;
    const float origin = __fmul_rn(from, scale) - kShift;
    const float span = __fmul_rn(to, scale) - kShift - origin;
    length = __fdiv_rn(kHalfPixel ? span : fmaxf(span, 1), kBins);
    start = origin + __fmul_rn(bin, length);
    points = kSamples > 0 ? kSamples : int(fminf(fmaxf(ceilf(length), 0), kMostSamples));
  }

  INLINE Taps taps(int point) const {
    const float place = start + __fdiv_rn(__fmul_rn(point + 0.5f, length), points);
    const float x = fminf(fmaxf(place, 0), kExtent - 1), share = x - floorf(x);
    const int low = min(int(x), kExtent - 1);
    return {place >= -1 && place <= kExtent, {low, min(low + 1, kExtent - 1)}, {1 - share, share}};
  }
};

INLINE float fold(float value, float term) {
  return kTakesMaximum ? fmaxf(value, term) : value + term;
}

extern "C" __global__ __launch_bounds__(kThreads) void pool_regions(
    const __grid_constant__ Arguments arguments) {
  const Element at = element_of<extents_of(kResult), has_channels_inside(kInput)>(
      u64(blockIdx.x) * kThreads + threadIdx.x);
  const float scale = *reinterpret_cast<const float*>(arguments.weights);
  await_previous_kernel();
  if (at.along[0] >= arguments.samples) return;

  const auto number = [&](int i) {
    return load_float<kRegions>(arguments.operand(0), {0, 0, 0, at.along[2], i});
  };
  const Side<kResult.size.h, kInput.size.h> rows(number(1), number(3), scale, at.along[3]);
  const Side<kResult.size.w, kInput.size.w> columns(number(0), number(2), scale, at.along[4]);
  const int image = int(fminf(fmaxf(number(4), 0), kInput.size.d - 1));
  const int points = rows.points * columns.points;

  float value = kTakesMaximum && points > 0 ? __uint_as_float(0xff800000) : 0;
  for (int row = 0; row < rows.points; ++row) {
    const Taps y = rows.taps(row);
    if (!y.is_inside) value = fold(value, 0);
    for (int column = 0; y.is_inside && column < columns.points; ++column) {
      const Taps x = columns.taps(column);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Element from{0, at.along[kChannelAxis], image, y.index[i / 2], x.index[i % 2]};
        const float weight = y.weight[i / 2] * x.weight[i % 2];
        value = fold(value, x.is_inside ? weight * load_float<kInput>(arguments.input, from) : 0);
      }
    }
  }
  finish_element<1>(arguments, at, kTakesMaximum ? value : value / max(points, 1));
}
