#pragma once

#include <cstdint>

#include "cpu/kernels/curves.h"
#include "cpu/kernels/vectors.h"

namespace qfuse::cpu {

/// An epilogue's steps, each as one pass over a tile.
template <class Simd>
struct Steps {
  using V = Vectors<Simd>;
  using Floats = typename Simd::Floats;
  static constexpr std::int64_t kLanes = Simd::kLanes;

  static void load(Tile tile, const TileAddress& from, float* out) {
    if (from.type == DType::i32 || from.type == DType::i64) return load_integers(tile, from, out);
    const std::int64_t stride = from.channel_stride;
    V::with_elements(from, [&](const auto* data) {
      for (std::int64_t row = 0; row < tile.rows; ++row, out += kTileChannels) {
        const auto* pixel = data + from.row_offsets[row];
        for_each_vector(tile, stride, [&](std::int64_t at, std::int64_t step, std::int64_t left) {
          V::write(out + at, V::load(pixel + at * step, step, left));
        });
      }
    });
  }

  static void store(Tile tile, const float* x, const TileAddress& to) {
    if (to.type == DType::i32 || to.type == DType::i64) return store_integers(tile, x, to);
    if (to.type == DType::f64) return store_doubles(tile, x, to);
    const std::int64_t stride = to.channel_stride;
    V::with_elements(to, [&](auto* data) {
      for (std::int64_t row = 0; row < tile.rows; ++row, x += kTileChannels) {
        auto* pixel = data + to.row_offsets[row];
        for_each_vector(tile, stride, [&](std::int64_t at, std::int64_t step, std::int64_t left) {
          V::store(V::read(x + at), pixel + at * step, step, left);
        });
      }
    });
  }

  /// Writes whole vectors.
  static void widen_halves(const std::uint16_t* halves, std::int64_t count, float* out) {
    for (std::int64_t at = 0; at < count; at += kLanes)
      V::write(out + at, V::load(halves + at, 1, count - at));
  }

  static void exponentiate_columns(Tile tile, float* x, float* sums) {
    for (std::int64_t channel = 0; channel < tile.channels; channel += kLanes) {
      float* const end = x + tile.rows * kTileChannels;
      Floats most = V::broadcast(-kInfinity);
      for (const float* at = x + channel; at < end; at += kTileChannels)
        most = V::read(at) > most ? V::read(at) : most;
      Floats sum = V::broadcast(0);
      for (float* at = x + channel; at < end; at += kTileChannels) {
        const Floats power = Curves<Simd>::exp(V::read(at) - most);
        V::write(at, power);
        sum += power;
      }
      V::write(sums + channel, sum);
    }
  }

  static void affine(Tile tile, const float* x, const float* scale, const float* bias, float* out) {
    for (std::int64_t channel = 0; channel < tile.channels; channel += kLanes) {
      const Floats scales = V::read(scale + channel);
      const Floats biases = V::read(bias + channel);
      map_column(tile, channel, out,
                 [=](std::int64_t at) { return Simd::fma(V::read(x + at), scales, biases); });
    }
  }

  static void scaled_sum(Tile tile, const float* x, float scale, const float* y, float* out) {
    const Floats scales = V::broadcast(scale);
    map(tile, out,
        [=](std::int64_t at) { return Simd::fma(V::read(x + at), scales, V::read(y + at)); });
  }

  static void divide(Tile tile, const float* x, const float* divisor, float* out) {
    for (std::int64_t channel = 0; channel < tile.channels; channel += kLanes) {
      const Floats divisors = V::read(divisor + channel);
      map_column(tile, channel, out, [=](std::int64_t at) { return V::read(x + at) / divisors; });
    }
  }

  static void activate(Tile tile, const float* x, plan::Activation function, float* out) {
    switch (function) {
      case plan::Activation::relu: return clamp(tile, x, 0, kInfinity, out);
      case plan::Activation::saturate: return clamp(tile, x, 0, 1, out);
    }
  }

  static void product(Tile tile, const float* x, const float* y, float* out) {
    map(tile, out, [=](std::int64_t at) { return V::read(x + at) * V::read(y + at); });
  }

  static void quotient(Tile tile, const float* x, const float* y, float* out) {
    map(tile, out, [=](std::int64_t at) { return V::read(x + at) / V::read(y + at); });
  }

  static void clamp(Tile tile, const float* x, float lowest, float highest, float* out) {
    const Floats floor = V::broadcast(lowest);
    const Floats ceiling = V::broadcast(highest);
    const auto raise = [=](Floats value) { return value <= floor ? floor : value; };
    const auto lower = [=](Floats value) { return value > ceiling ? ceiling : value; };
    if (lowest == -kInfinity)
      map_values(tile, x, out, lower);
    else if (highest == kInfinity)
      map_values(tile, x, out, raise);
    else
      map_values(tile, x, out, [=](Floats value) { return lower(raise(value)); });
  }

  static void leak(Tile tile, const float* x, const float* slope, float* out) {
    for (std::int64_t channel = 0; channel < tile.channels; channel += kLanes) {
      const Floats slopes = V::read(slope + channel);
      map_column(tile, channel, out, [=](std::int64_t at) {
        const Floats value = V::read(x + at);
        return value < 0 ? value * slopes : value;
      });
    }
  }

  static void curve(Tile tile, const float* x, plan::Curve::Function function, float gain,
                    float* out) {
    using Function = plan::Curve::Function;
    switch (function) {
      case Function::logistic: return map_curve<Curves<Simd>::logistic>(tile, x, gain, out);
      case Function::swish: return map_curve<Curves<Simd>::swish>(tile, x, gain, out);
      case Function::tanh: return map_curve<Curves<Simd>::tanh>(tile, x, gain, out);
      case Function::erf: return map_curve<Curves<Simd>::erf>(tile, x, gain, out);
      case Function::gelu: return map_curve<Curves<Simd>::gelu>(tile, x, gain, out);
      case Function::gelu_tanh: return map_curve<Curves<Simd>::gelu_tanh>(tile, x, gain, out);
      case Function::softplus: return map_curve<Curves<Simd>::softplus>(tile, x, gain, out);
      case Function::mish: return map_curve<Curves<Simd>::mish>(tile, x, gain, out);
    }
  }

  static void power(Tile tile, const float* x, float exponent, float* out) {
    map_values(tile, x, out, [=](Floats value) {
      for (int lane = 0; lane < kLanes; ++lane) value[lane] = __builtin_powf(value[lane], exponent);
      return value;
    });
  }

  static void round(Tile tile, const float* x, DType type, std::int32_t zero_point, float* out) {
    if (type == DType::f16) return round_to<std::uint16_t>(tile, x, out);
    if (type == DType::bf16) return round_to<Bfloat16>(tile, x, out);
    // Floats of this size have no fraction, so adding it rounds half to even.
    constexpr float kRounder = 0x1.8p23F;
    const std::int32_t lowest_code = type == DType::u8 ? 0 : -128;
    const Floats lowest = V::broadcast(static_cast<float>(lowest_code - zero_point));
    const Floats highest = lowest + 255;
    const float to_code = static_cast<float>(zero_point) - kRounder;
    map(tile, out, [=](std::int64_t at) {
      const Floats value = V::read(x + at);
      const Floats raised = value > lowest ? value : lowest;
      const Floats clamped = raised < highest ? raised : highest;
      // NOLINTNEXTLINE(misc-redundant-expression): false for a NaN.
      return value == value ? clamped + kRounder + to_code : Floats{};
    });
  }

 private:
  static constexpr float kInfinity = __builtin_inff();

  template <Floats (*kFunction)(Floats)>
  static void map_curve(Tile tile, const float* x, float gain, float* out) {
    map_values(tile, x, out, [=](Floats value) { return kFunction(value) * gain; });
  }

  template <class Compute>
  static void map_values(Tile tile, const float* x, float* out, Compute compute) {
    map(tile, out, [=](std::int64_t at) { return compute(V::read(x + at)); });
  }

  template <class Half>
  static void round_to(Tile tile, const float* x, float* out) {
    map(tile, out, [=](std::int64_t at) {
      Half halves[kLanes];
      V::store(V::read(x + at), halves);
      return V::load(halves);
    });
  }

  /// Calls use(channel, stride, channels left), with constants for a whole and dense row.
  template <class Use>
  static void for_each_vector(Tile tile, std::int64_t stride, Use use) {
    if (stride == 1 && tile.channels == kTileChannels) {
#pragma GCC unroll 4
      for (std::int64_t at = 0; at < kTileChannels; at += kLanes) use(at, 1, kLanes);
    } else {
      for (std::int64_t at = 0; at < tile.channels; at += kLanes)
        use(at, stride, tile.channels - at);
    }
  }

  template <class Compute>
  static void map_column(Tile tile, std::int64_t channel, float* out, Compute compute) {
#pragma GCC unroll 2
    for (std::int64_t at = channel; at < tile.rows * kTileChannels; at += kTileChannels)
      V::write(out + at, compute(at));
  }

  template <class Compute>
  static void map(Tile tile, float* out, Compute compute) {
    for (std::int64_t channel = 0; channel < tile.channels; channel += kLanes)
      map_column(tile, channel, out, compute);
  }
};

}  // namespace qfuse::cpu
