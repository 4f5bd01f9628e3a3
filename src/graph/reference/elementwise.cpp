#include <algorithm>
#include <cmath>
#include <functional>

#include "core/elements.h"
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

template <class Code>
Tensor quantize_to(const Tensor& x, const Scaling& scaling, DType type) {
  const float* scales = scaling.scales.values<float>().data();
  const auto lowest = static_cast<float>(code_range(type).lowest);
  const auto highest = static_cast<float>(code_range(type).highest);
  return map_along<float, Code>(x, axis_of(scaling, x), type, [&](float value, std::int64_t i) {
    const float code = std::rint(value / scales[i]) + static_cast<float>(scaling.zero_points[i]);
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

}  // namespace

Tensor add(const Tensor& a, const Tensor& b) {
  Tensor result(DType::f32, a.shape());
  std::ranges::transform(a.values<float>(), b.values<float>(), result.values<float>().begin(),
                         std::plus());
  return result;
}

Tensor relu(const Tensor& x) {
  return map_along<float, float>(x, std::nullopt, DType::f32,
                                 [](float value, std::int64_t) { return value > 0 ? value : 0; });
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

Tensor dequantize(const Tensor& codes, const Scaling& scaling) {
  if (codes.type() == DType::i8) return dequantize_from<std::int8_t>(codes, scaling);
  if (codes.type() == DType::u8) return dequantize_from<std::uint8_t>(codes, scaling);
  return dequantize_from<std::int32_t>(codes, scaling);
}

}  // namespace qfuse::graph::reference
