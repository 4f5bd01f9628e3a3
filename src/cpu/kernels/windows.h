#pragma once

#include <cstdint>

#include "cpu/kernels/vectors.h"

namespace qfuse::cpu {

/// Pools and depthwise convolutions: every lane reduces its own channel's taps.
template <class Simd>
struct WindowReductions {
  using V = Vectors<Simd>;
  using Floats = typename Simd::Floats;
  static constexpr std::int64_t kLanes = Simd::kLanes;

  static void maximum(Tile tile, const Windows& windows, float* out) {
    reduce(tile, windows, Maximum{V::broadcast(windows.lowest)}, out);
  }

  static void average(Tile tile, const Windows& windows, float* out) {
    reduce(tile, windows, Average{.zero_point = windows.zero_point}, out);
  }

  static void weighted_sum(Tile tile, const Windows& windows, float* out) {
    reduce(tile, windows, WeightedSum{.zero_point = windows.zero_point, .weights = windows.weights},
           out);
  }

 private:
  struct Maximum {
    Floats largest;

    void add(Floats x, std::int64_t) { largest = x > largest ? x : largest; }
    Floats result(float) const { return largest; }
  };

  /// Doubles hold the sum of any number of codes exactly.
  struct Average {
    double sums[kLanes] = {};
    float zero_point;

    void add(Floats x, std::int64_t) {
      float terms[kLanes];
      V::write(terms, x - zero_point);
      for (std::int64_t lane = 0; lane < kLanes; ++lane) sums[lane] += terms[lane];
    }
    Floats result(float divisor) const {
      float totals[kLanes];
      for (std::int64_t lane = 0; lane < kLanes; ++lane)
        totals[lane] = static_cast<float>(sums[lane]);
      return V::read(totals) / divisor;
    }
  };

  struct WeightedSum {
    Floats sum{};
    float zero_point;
    const float* weights;

    void add(Floats x, std::int64_t weight) {
      sum = Simd::multiply_add(x - zero_point, V::read(weights + weight), sum);
    }
    Floats result(float) const { return sum; }
  };

  template <class Reduction>
  static void reduce(Tile tile, const Windows& windows, const Reduction& start, float* out) {
    const std::int64_t stride = windows.input.channel_stride;
    V::with_elements(windows.input, [&](const auto* data) {
      for (std::int64_t row = 0; row < tile.rows; ++row) {
        const Windows::Taps& taps = windows.taps[row];
        for (std::int64_t channel = 0; channel < tile.channels; channel += kLanes) {
          const auto* first = data + windows.input.row_offsets[row] + channel * stride;
          Reduction reduction = start;
          for_each_tap(windows, taps, [&](std::int64_t offset, std::int64_t tap) {
            reduction.add(V::load(first + offset, stride, tile.channels - channel),
                          tap * kTileChannels + channel);
          });
          V::write(out + row * kTileChannels + channel, reduction.result(taps.divisor));
        }
      }
    });
  }

  /// Calls use(offset from the first tap, index in the kernel).
  template <class Use>
  static void for_each_tap(const Windows& windows, const Windows::Taps& taps, Use use) {
    const std::int64_t* step = windows.input_step;
    for (std::int64_t z = 0; z < taps.count[0]; ++z)
      for (std::int64_t y = 0; y < taps.count[1]; ++y)
        for (std::int64_t x = 0; x < taps.count[2]; ++x)
          use(z * step[0] + y * step[1] + x * step[2],
              taps.first + (z * windows.kernel[1] + y) * windows.kernel[2] + x);
  }
};

}  // namespace qfuse::cpu
