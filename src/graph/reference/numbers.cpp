#include <algorithm>
#include <cmath>
#include <limits>

#include "core/elements.h"
#include "core/error.h"
#include "graph/reference/reference.h"

// Conversions, and the elementwise operators that also take integers and booleans.

namespace qfuse::graph::reference {
namespace {

/// Undefined in ONNX beyond the range of integers.
std::int64_t truncated(double x) {
  constexpr double kLimit = 0x1p63;
  if (std::isnan(x)) return 0;
  return x >= kLimit ? INT64_MAX : static_cast<std::int64_t>(std::max(x, -kLimit));
}

template <class Narrow>
void copy_wrapped(const std::vector<std::int64_t>& values, Tensor& into) {
  std::ranges::transform(values, into.values<Narrow>().begin(),
                         [](std::int64_t value) { return static_cast<Narrow>(value); });
}

double apply(Math::Kind kind, double x) {
  switch (kind) {
    case Math::Kind::abs: return std::abs(x);
    case Math::Kind::exp: return std::exp(x);
    case Math::Kind::log: return std::log(x);
    case Math::Kind::sqrt: return std::sqrt(x);
    case Math::Kind::floor: return std::floor(x);
    case Math::Kind::ceil: return std::ceil(x);
    case Math::Kind::round: return std::rint(x);
    case Math::Kind::sign: return x == 0 || std::isnan(x) ? x : std::copysign(1, x);
    case Math::Kind::sin: return std::sin(x);
    case Math::Kind::cos: return std::cos(x);
    case Math::Kind::tan: return std::tan(x);
    case Math::Kind::asin: return std::asin(x);
    case Math::Kind::acos: return std::acos(x);
    case Math::Kind::atan: return std::atan(x);
    case Math::Kind::sinh: return std::sinh(x);
    case Math::Kind::cosh: return std::cosh(x);
    case Math::Kind::asinh: return std::asinh(x);
    case Math::Kind::acosh: return std::acosh(x);
    case Math::Kind::atanh: return std::atanh(x);
    case Math::Kind::expm1: return std::expm1(x);
    case Math::Kind::log1p: return std::log1p(x);
    case Math::Kind::negation: break;
  }
  return x == 0 ? 1 : 0;
}

double remainder_of(double a, double b) { return std::fmod(a, b); }

std::int64_t remainder_of(std::int64_t a, std::int64_t b) {
  if (b == 0) fail("it divides an integer by zero");
  return b == -1 ? 0 : a % b;
}

double power_of(double base, double exponent) { return std::pow(base, exponent); }

/// Wraps around, and truncates a negative power.
std::int64_t power_of(std::int64_t base, std::int64_t exponent) {
  if (base == -1) return exponent % 2 == 0 ? 1 : -1;
  if (exponent <= 0) return exponent == 0 || base == 1 ? 1 : 0;
  const auto root = static_cast<std::uint64_t>(power_of(base, exponent / 2));
  return static_cast<std::int64_t>(root * root * (exponent % 2 == 0 ? 1 : base));
}

template <class Number>
Number apply(Combine::Kind kind, Number a, Number b) {
  switch (kind) {
    case Combine::Kind::min: return a < b || std::isnan(a) ? a : b;
    case Combine::Kind::max: return a > b || std::isnan(a) ? a : b;
    case Combine::Kind::fmod: return remainder_of(a, b);
    case Combine::Kind::mod: {
      const Number rest = remainder_of(a, b);
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case Combine::Kind::equal: return a == b;
    case Combine::Kind::less: return a < b;
    case Combine::Kind::less_or_equal: return a <= b;
    case Combine::Kind::greater: return a > b;
    case Combine::Kind::greater_or_equal: return a >= b;
    case Combine::Kind::both: return a != 0 && b != 0;
    case Combine::Kind::either: return a != 0 || b != 0;
    case Combine::Kind::only_one: return (a != 0) != (b != 0);
    case Combine::Kind::pow: break;
  }
  return power_of(a, b);
}

double arithmetic(const Op& op, double a, double b) {
  if (is<Add, Sub>(op)) return is<Add>(op) ? a + b : a - b;
  return is<Mul>(op) ? a * b : a / b;
}

/// Wraps around.
std::int64_t arithmetic(const Op& op, std::int64_t a, std::int64_t b) {
  const auto left = static_cast<std::uint64_t>(a);
  const auto right = static_cast<std::uint64_t>(b);
  if (is<Add, Sub>(op)) return static_cast<std::int64_t>(is<Add>(op) ? left + right : left - right);
  if (is<Mul>(op) || b == -1) return static_cast<std::int64_t>(left * right);
  return (a - remainder_of(a, b)) / b;
}

template <class Number>
std::vector<Number> combined(const Op& op, std::vector<Number> a, const std::vector<Number>& b) {
  const auto* combine = std::get_if<Combine>(&op);
  std::ranges::transform(a, b, a.begin(), [&](Number left, Number right) {
    return combine ? apply(combine->kind, left, right) : arithmetic(op, left, right);
  });
  return a;
}

}  // namespace

std::vector<double> doubles_of(const Tensor& x) {
  std::vector<double> values(x.size());
  const std::byte* data = x.bytes().data();
  for (std::int64_t i = 0; i < x.size(); ++i) values[i] = read_element(data, x.type(), i);
  return values;
}

Tensor from_integers(DType type, const Shape& shape, const std::vector<std::int64_t>& values) {
  Tensor result(type, shape);
  if (type == DType::boolean)
    copy_wrapped<bool>(values, result);
  else if (is_integer_code(type))
    copy_wrapped<std::uint8_t>(values, result);
  else if (type == DType::i32)
    copy_wrapped<std::int32_t>(values, result);
  else
    copy_wrapped<std::int64_t>(values, result);
  return result;
}

Tensor from_doubles(DType type, const Shape& shape, const std::vector<double>& values) {
  if (!is_float(type) && !is_float8(type)) {
    std::vector<std::int64_t> integers(values.size());
    std::ranges::transform(values, integers.begin(), [&](double x) {
      return type == DType::boolean ? static_cast<std::int64_t>(x != 0) : truncated(x);
    });
    return from_integers(type, shape, integers);
  }
  Tensor result(type, shape);
  std::byte* data = result.bytes().data();
  for (std::int64_t i = 0; i < result.size(); ++i) write_element(data, type, i, values[i]);
  return result;
}

Tensor converted(const Tensor& x, DType type) {
  if (x.type() == type) return x;
  if (!is_float(x.type()) && !is_float(type)) return from_integers(type, x.shape(), integers_of(x));
  if (!is_float(type) || type == DType::f64) return from_doubles(type, x.shape(), doubles_of(x));
  if (x.type() == DType::f32) return from_floats(type, x.shape(), x.values<float>());
  return from_floats(type, x.shape(), to_floats(x));
}

Tensor map_numbers(const Math& op, const Tensor& x) {
  if (x.type() == DType::i64 && op.kind == Math::Kind::abs)
    return combine_numbers(Mul{}, x, map_numbers({Math::Kind::sign}, x), x.type());
  std::vector<double> values = doubles_of(x);
  for (double& value : values) value = apply(op.kind, value);
  return from_doubles(x.type(), x.shape(), values);
}

Tensor combine_numbers(const Op& op, const Tensor& a, const Tensor& b, DType type) {
  // Only an integer's exponent can be a float, and that may be a whole number.
  const auto is_whole = [](double x) { return x == std::trunc(x); };
  if (is_float(a.type()) || (is_float(b.type()) && !std::ranges::all_of(doubles_of(b), is_whole)))
    return from_doubles(type, a.shape(), combined(op, doubles_of(a), doubles_of(b)));
  const Tensor integers = is_float(b.type()) ? converted(b, DType::i64) : b;
  return from_integers(type, a.shape(), combined(op, integers_of(a), integers_of(integers)));
}

Tensor combine_bits(const Bitwise& op, const Tensor& a, const Tensor& b) {
  const auto combine = [&](std::int64_t x, std::int64_t y) -> std::int64_t {
    if (op.kind == Bitwise::Kind::both) return x & y;
    if (op.kind == Bitwise::Kind::either) return x | y;
    if (op.kind == Bitwise::Kind::only_one) return x ^ y;
    const bool is_left = op.direction == Bitwise::Direction::left;
    if (y < 0 || y >= 8 * size_of(a.type())) return !is_left && x < 0 ? -1 : 0;
    return is_left ? x << y : x >> y;
  };
  std::vector<std::int64_t> bits = integers_of(a);
  std::ranges::transform(bits, integers_of(b), bits.begin(), combine);
  return from_integers(a.type(), a.shape(), bits);
}

}  // namespace qfuse::graph::reference
