#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse {

constexpr bool is_integer_code(DType type) { return type == DType::i8 || type == DType::u8; }
constexpr bool is_float8(DType type) { return type == DType::f8e4m3 || type == DType::f8e5m2; }
/// One of the two 16-bit floats.
constexpr bool is_half(DType type) { return type == DType::f16 || type == DType::bf16; }
constexpr bool is_half_or_single(DType type) { return is_half(type) || type == DType::f32; }

/// Whether a Quantize can give it.
constexpr bool is_quantized(DType type) { return is_integer_code(type) || is_float8(type); }

/// The codes that an 8-bit integer type holds.
struct CodeRange {
  std::int32_t lowest;
  std::int32_t highest;
};
constexpr CodeRange code_range(DType type) {
  return type == DType::u8 ? CodeRange{0, 255} : CodeRange{-128, 127};
}

/// The least magnitude that FP16 rounds to infinity.
constexpr float kHalfOverflow = 65520;

constexpr bool overflows_half(float value) {
  const float magnitude = value < 0 ? -value : value;
  return magnitude >= kHalfOverflow && magnitude < std::numeric_limits<float>::infinity();
}

float half_to_float(std::uint16_t bits);

/// Rounds to nearest even.
std::uint16_t float_to_half(float value);

constexpr float bfloat16_to_float(std::uint16_t bits) {
  return std::bit_cast<float>(std::uint32_t{bits} << 16U);
}

/// Element `index` of an array of `type`.
double read_element(const std::byte* data, DType type, std::int64_t index);

/// Floats round to nearest even, 8-bit ones as in float_to_float8(). Integers truncate and
/// saturate, and take a NaN as 0.
void write_element(std::byte* data, DType type, std::int64_t index, double value);

std::vector<float> to_floats(const Tensor& tensor);

/// All elements, as read_element() gives them.
std::vector<double> read_elements(const Tensor& tensor);

/// A tensor of `values`, converted as by write_element.
Tensor from_floats(DType type, Shape shape, std::span<const float> values);

}  // namespace qfuse
