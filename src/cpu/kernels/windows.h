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
    reduce(tile, windows,
           WeightedSum{.zero_points = windows.zero_points, .weights = windows.weights}, out);
  }

 private:
  struct Maximum {
    Floats largest;

    void add(Floats x, std::int64_t, std::int64_t) { largest = x > largest ? x : largest; }
    Floats result(float) const { return largest; }
  };

  /// Doubles hold the sum of any number of codes exactly.
  struct Average {
    double sums[kLanes] = {};
    float zero_point;

    void add(Floats x, std::int64_t, std::int64_t) {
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
    const float* zero_points;
    const float* weights;

    void add(Floats x, std::int64_t tap, std::int64_t channel) {
      sum = Simd::multiply_add(x - V::read(zero_points + channel),
                               V::read(weights + tap * kTileChannels + channel), sum);
    }
    Floats result(float) const { return sum; }
  };

  template <class Reduction>
  static void reduce(Tile tile, const Windows& windows, const Reduction& start, float* out) {
    const std::int64_t stride = windows.input.channel_stride;
    V::with_elements(windows.input, [&](const auto* data) {
      for (std::int64_t row = 0; row < tile.rows; ++row, out += kTileChannels) {
        const auto* first = data + windows.input.row_offsets[row];
        const auto dense = [=](std::int64_t offset, std::int64_t channel) {
          return V::load(first + offset + channel);
        };
        const auto any = [=](std::int64_t offset, std::int64_t channel) {
          return V::load(first + offset + channel * stride, stride, tile.channels - channel);
        };
        std::int64_t channel = 0;
        for (; stride == 1 && channel + 4 * kLanes <= tile.channels; channel += 4 * kLanes)
          reduce_vectors<4>(windows, windows.taps[row], channel, start, dense, out);
        for (; channel < tile.channels; channel += kLanes)
          reduce_vectors<1>(windows, windows.taps[row], channel, start, any, out);
      }
    });
  }

  /// Several vectors at once share the loops over taps, and hide each other's latency.
  template <int kVectors, class Reduction, class Load>
  static void reduce_vectors(const Windows& windows, const Windows::Taps& taps,
                             std::int64_t channel, const Reduction& start, Load load, float* out) {
    Reduction reductions[kVectors];
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector) reductions[vector] = start;
    for (std::int64_t z = 0; z < taps.count[0]; ++z) {
      for (std::int64_t y = 0; y < taps.count[1]; ++y) {
        std::int64_t offset = z * windows.input_step[0] + y * windows.input_step[1];
        std::int64_t tap = taps.first + (z * windows.kernel[1] + y) * windows.kernel[2];
        for (std::int64_t x = 0; x < taps.count[2]; ++x, ++tap, offset += windows.input_step[2]) {
#pragma GCC unroll 4
          for (int vector = 0; vector < kVectors; ++vector) {
            const std::int64_t at = channel + vector * kLanes;
            reductions[vector].add(load(offset, at), tap, at);
          }
        }
      }
    }
#pragma GCC unroll 4
    for (int vector = 0; vector < kVectors; ++vector)
      V::write(out + channel + vector * kLanes, reductions[vector].result(taps.divisor));
  }
};

}  // namespace qfuse::cpu
