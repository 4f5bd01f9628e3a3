// The pixels under a point, and their weights, as plan::GridSample has them.
#pragma once

#include "device/common/elements.cuh"

/// In the order of plan::GridSample's.
enum class Mode { linear, nearest, cubic };
enum class Padding { zeros, border, reflection };

constexpr int kTaps = Mode(kMode) == Mode::nearest ? 1 : Mode(kMode) == Mode::linear ? 2 : 4;

/// Along one axis. An index of -1 stands for a zero.
struct Taps {
  int index[kTaps];
  float weight[kTaps];
};

template <Size kExtent>
INLINE int padded(int index) {
  if constexpr (Padding(kPadding) == Padding::zeros) {
    return unsigned(index) < kExtent ? index : -1;
  } else if constexpr (Padding(kPadding) == Padding::border || is_always(kExtent, 1)) {
    return min(max(index, 0), kExtent - 1);
  } else {
    // Without aligned corners, a reflection repeats the outermost pixel.
    constexpr int kRepeat = kAlignCorners ? 0 : 1;
    const unsigned period = at_least_one(2 * (kExtent - 1 + kRepeat));
    const unsigned phase = unsigned(index < 0 ? -index - kRepeat : index) % period;
    return phase < kExtent ? phase : period - kRepeat - phase;
  }
}

INLINE float weight_of(int tap, float t) {
  if constexpr (kTaps == 1) return 1;
  if constexpr (kTaps == 2) return tap == 0 ? 1 - t : t;
  const float d = tap < 2 ? t : 1 - t;
  return tap == 1 || tap == 2 ? (1.25f * d - 2.25f) * d * d + 1 : -0.75f * d * (1 - d) * (1 - d);
}

template <Size kExtent>
INLINE Taps taps_at(float coordinate) {
  constexpr float kFar = 1e9f;
  const float place = kInPixels       ? coordinate
                      : kAlignCorners ? __fmul_rn((coordinate + 1) * 0.5f, kExtent - 1)
                                      : (__fmul_rn(coordinate + 1, kExtent) - 1) * 0.5f;
  const float x = fminf(fmaxf(place, -kFar), kFar);
  const float below = kTaps == 1 ? rintf(x) : floorf(x);
  Taps taps;
#pragma unroll
  for (int tap = 0; tap < kTaps; ++tap) {
    taps.index[tap] = padded<kExtent>(int(below) + tap - (kTaps - 1) / 2);
    taps.weight[tap] = weight_of(tap, x - below);
  }
  return taps;
}

/// The sum over the taps of the innermost kLeft axes.
template <View kImages, int kLeft, int kRank>
INLINE float interpolate(const void* input, const Taps (&axes)[kRank], const Element& from) {
  if constexpr (kLeft == 0) {
    return load_float<kImages>(input, from);
  } else {
    const Taps& taps = axes[kLeft - 1];
    float sum = 0;
#pragma unroll
    for (int tap = 0; tap < kTaps; ++tap) {
      if (Padding(kPadding) == Padding::zeros && taps.index[tap] < 0) continue;
      const Element next = with(from, kAxes - kLeft, taps.index[tap]);
      sum = fmaf(taps.weight[tap], interpolate<kImages, kLeft - 1>(input, axes, next), sum);
    }
    return sum;
  }
}
