#include "core/float8.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace qfuse {
namespace {

struct Float8Format {
  int mantissa_bits;
  int bias;
  int largest_code;
  float largest;
  float smallest_normal;
};

constexpr int kFloat8Sign = 0x80;
constexpr int kFloat8Nan = 0x7f;
constexpr int kE5m2Infinity = 0x7c;

constexpr Float8Format format_of(DType type) {
  return type == DType::f8e4m3 ? Float8Format{3, 7, 0x7e, 448, 0x1p-6F}
                               : Float8Format{2, 15, 0x7b, 57344, 0x1p-14F};
}

std::array<float, 256> all_values(DType type) {
  const Float8Format format = format_of(type);
  const int one = 1 << format.mantissa_bits;
  std::array<float, 256> values{};
  for (int code = 0; code < kFloat8Sign; ++code) {
    const int exponent = code / one;
    values[code] = std::ldexp(static_cast<float>(code % one + (exponent > 0 ? one : 0)),
                              std::max(exponent, 1) - format.bias - format.mantissa_bits);
    if (code > format.largest_code)
      values[code] = code == kE5m2Infinity ? HUGE_VALF : std::numeric_limits<float>::quiet_NaN();
    values[code + kFloat8Sign] = -values[code];
  }
  return values;
}

int code_of_magnitude(DType type, float magnitude) {
  const Float8Format format = format_of(type);
  if (std::isnan(magnitude)) return kFloat8Nan;
  if (std::isinf(magnitude) && type == DType::f8e5m2) return kE5m2Infinity;
  if (magnitude >= format.largest) return format.largest_code;
  const int one = 1 << format.mantissa_bits;
  if (magnitude < format.smallest_normal)
    return static_cast<int>(
        std::rint(magnitude / format.smallest_normal * static_cast<float>(one)));
  // Just under half a step, and the rest of it for an odd mantissa. A carry enters the exponent.
  const int dropped = 23 - format.mantissa_bits;
  const int bits = std::bit_cast<int>(magnitude);
  const int rounded = bits + (1 << (dropped - 1)) - 1 + (bits >> dropped & 1);
  return (rounded >> dropped) - (127 - format.bias) * one;
}

}  // namespace

float largest_float8(DType type) { return format_of(type).largest; }

float float8_overflow(DType type) {
  const float tie = largest_float8(type) + float8_step(type, HUGE_VALF) / 2;
  return format_of(type).largest_code % 2 == 0 ? std::nextafter(tie, HUGE_VALF) : tie;
}

float float8_step(DType type, float magnitude) {
  const Float8Format format = format_of(type);
  const int exponent = std::ilogb(std::clamp(magnitude, format.smallest_normal, format.largest));
  return std::ldexp(1.0F, exponent - format.mantissa_bits);
}

const float* float8_values(DType type) {
  static const std::array kValues{all_values(DType::f8e4m3), all_values(DType::f8e5m2)};
  return kValues[type == DType::f8e4m3 ? 0 : 1].data();
}

std::uint8_t float_to_float8(DType type, float value) {
  return static_cast<std::uint8_t>(code_of_magnitude(type, std::abs(value)) |
                                   (std::signbit(value) ? kFloat8Sign : 0));
}

float round_to_float8(DType type, float value) {
  const float largest = largest_float8(type);
  return float8_values(type)[float_to_float8(type, std::clamp(value, -largest, largest))];
}

}  // namespace qfuse
