#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numbers>

#include "core/elements.h"
#include "core/error.h"
#include "core/float8.h"
#include "core/overloaded.h"
#include "graph/reference/reference.h"

namespace qfuse::graph::reference {
namespace {

/// Fills a tensor of `type` with map(element, its index along `axis`); with no axis that is 0.
template <class In, class Out, class Map>
Tensor map_along(const Tensor& x, std::optional<std::size_t> axis, DType type, Map map) {
  const Shape& shape = x.shape();
  const std::int64_t extent = axis ? shape[*axis] : 1;
  const std::int64_t run =
      axis ? element_count({shape.begin() + static_cast<std::ptrdiff_t>(*axis) + 1, shape.end()})
           : x.size();
  Tensor result(type, shape);
  const In* in = x.values<In>().data();
  Out* out = result.values<Out>().data();
  for (std::int64_t first = 0; first < x.size(); first += run) {
    const std::int64_t index = first / run % extent;
    for (std::int64_t i = first; i < first + run; ++i) out[i] = static_cast<Out>(map(in[i], index));
  }
  return result;
}

std::optional<std::size_t> axis_of(const Scaling& scaling, const Tensor& x) {
  if (scaling.scales.size() == 1) return std::nullopt;
  return resolve_axis(scaling.axis, x.shape().size());
}

float quotient_of(float value, const Scaling& scaling, std::int64_t index) {
  const float scale = scaling.scales.values<float>()[index];
  if (scaling.precision == DType::f32) return value / scale;
  const auto rounded = [&](double x) {
    std::array<std::byte, 2> half{};
    write_element(half.data(), scaling.precision, 0, x);
    return read_element(half.data(), scaling.precision, 0);
  };
  return static_cast<float>(rounded(rounded(value) / rounded(scale)));
}

template <class Code>
Tensor quantize_to(const Tensor& x, const Scaling& scaling, DType type) {
  const auto lowest = static_cast<float>(code_range(type).lowest);
  const auto highest = static_cast<float>(code_range(type).highest);
  return map_along<float, Code>(x, axis_of(scaling, x), type, [&](float value, std::int64_t i) {
    const float code =
        std::rint(quotient_of(value, scaling, i)) + static_cast<float>(scaling.zero_points[i]);
    return std::isnan(code) ? 0 : std::clamp(code, lowest, highest);
  });
}

template <class Code>
Tensor dequantize_from(const Tensor& codes, const Scaling& scaling) {
  const float* scales = scaling.scales.values<float>().data();
  return map_along<Code, float>(
      codes, axis_of(scaling, codes), DType::f32, [&](Code code, std::int64_t i) {
        return static_cast<float>(code - scaling.zero_points[i]) * scales[i];
      });
}

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

/// A NaN stays. The lower bound gives way to a smaller upper one.
double clip(double x, double lowest, double highest) {
  return std::isnan(x) ? x : std::min(x > lowest ? x : lowest, highest);
}

struct Function {
  double x;
  const std::vector<double>& parameters;

  double operator()(const Relu&) const { return x <= 0 ? 0 : x; }
  double operator()(const LeakyRelu& op) const { return x < 0 ? op.alpha * x : x; }
  double operator()(const Sigmoid&) const { return sigmoid(x); }
  double operator()(const Tanh&) const { return std::tanh(x); }
  double operator()(const HardSigmoid& op) const { return clip(op.alpha * x + op.beta, 0, 1); }
  double operator()(const HardSwish&) const { return x * clip(x / 6 + 0.5, 0, 1); }
  double operator()(const Swish& op) const { return x * sigmoid(op.alpha * x); }
  double operator()(const Erf&) const { return std::erf(x); }
  double operator()(const Softplus&) const { return softplus(x); }
  double operator()(const Mish&) const { return x * std::tanh(softplus(x)); }
  double operator()(const Pow&) const { return std::pow(x, parameters[0]); }

  double operator()(const Clip&) const {
    return clip(x, parameters.empty() ? -HUGE_VAL : parameters[0],
                parameters.size() < 2 ? HUGE_VAL : parameters[1]);
  }

  double operator()(const Gelu& op) const {
    if (op.approximation == Gelu::Approximation::none)
      return x * std::erfc(-x / std::numbers::sqrt2) / 2;
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  }
};

float combine(const Add&, float a, float b) { return a + b; }
float combine(const Sub&, float a, float b) { return a - b; }
float combine(const Mul&, float a, float b) { return a * b; }
float combine(const Div&, float a, float b) { return a / b; }
float combine(const PRelu&, float x, float slope) { return x < 0 ? x * slope : x; }

}  // namespace

Tensor map_elements(const Op& op, const Tensor& x, const std::vector<double>& parameters) {
  const auto map = [&](const Unary auto& kind) {
    return map_along<float, float>(x, std::nullopt, DType::f32, [&](double value, std::int64_t) {
      return Function{value, parameters}(kind);
    });
  };
  return std::visit(
      Overloaded{map, [](const auto&) -> Tensor { bug("the operator is not unary"); }}, op);
}

Tensor combine_elements(const Op& op, const Tensor& a, const Tensor& b) {
  Tensor result(DType::f32, a.shape());
  const auto map = [&](const Binary auto& kind) {
    std::ranges::transform(a.values<float>(), b.values<float>(), result.values<float>().begin(),
                           [&](float left, float right) { return combine(kind, left, right); });
  };
  std::visit(Overloaded{map, [](const auto&) { bug("the operator is not binary"); }}, op);
  return result;
}

Tensor normalize(const Tensor& x, const Statistics& statistics, float epsilon) {
  const float* gamma = statistics.gamma.values<float>().data();
  const float* beta = statistics.beta.values<float>().data();
  const float* mean = statistics.mean.values<float>().data();
  std::vector<double> deviation;
  for (const double variance : statistics.variance.values<float>())
    deviation.push_back(std::sqrt(variance + epsilon));
  return map_along<float, float>(x, 1, DType::f32, [&](double value, std::int64_t channel) {
    return (value - mean[channel]) / deviation[channel] * gamma[channel] + beta[channel];
  });
}

Tensor quantize(const Tensor& x, const Scaling& scaling, DType type) {
  return type == DType::i8 ? quantize_to<std::int8_t>(x, scaling, type)
                           : quantize_to<std::uint8_t>(x, scaling, type);
}

Tensor quantize_to_float8(const Tensor& x, const Scaling& scaling, DType type, const Quantize& op) {
  const float overflow = float8_overflow(type);
  const float beyond = type == DType::f8e5m2 ? HUGE_VALF : std::numeric_limits<float>::quiet_NaN();
  return map_along<float, std::uint8_t>(
      x, axis_of(scaling, x), type, [&](float value, std::int64_t i) {
        const float quotient = quotient_of(value, scaling, i);
        return float_to_float8(type, !op.saturate && std::abs(quotient) >= overflow
                                         ? std::copysign(beyond, quotient)
                                         : round_to_float8(type, quotient));
      });
}

Tensor dequantize(const Tensor& codes, const Scaling& scaling) {
  if (is_float8(codes.type())) {
    const float* scales = scaling.scales.values<float>().data();
    const float* values = float8_values(codes.type());
    return map_along<std::uint8_t, float>(
        codes, axis_of(scaling, codes), DType::f32,
        [&](std::uint8_t code, std::int64_t i) { return values[code] * scales[i]; });
  }
  if (codes.type() == DType::i8) return dequantize_from<std::int8_t>(codes, scaling);
  if (codes.type() == DType::u8) return dequantize_from<std::uint8_t>(codes, scaling);
  return dequantize_from<std::int32_t>(codes, scaling);
}

}  // namespace qfuse::graph::reference
