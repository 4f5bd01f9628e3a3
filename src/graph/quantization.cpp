#include "graph/quantization.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "core/error.h"
#include "graph/infer.h"

namespace qfuse::graph {
namespace {

const Tensor& parameter_of(const Graph& graph, ValueId id) {
  ensure(graph.has_shapes() && graph.constant(id), "quantization parameters are not folded");
  return *graph.constant(id);
}

}  // namespace

std::vector<float> scales_of(const Graph& graph, NodeId node) {
  const auto* quantize = std::get_if<Quantize>(&graph.node(node).op);
  const DType precision = quantize ? quantize->precision : DType::f32;
  const Tensor& given = parameter_of(graph, graph.input(node, 1));
  std::vector<float> scales =
      given.type() == precision ? to_floats(given) : to_floats(given.converted(precision));
  for (const float scale : scales) {
    if (!std::isfinite(scale) || (quantize && scale == 0))
      fail(
          "{} has the scale {}; expected a finite number other than zero\n"
          "  help: calibrate the model again; this tensor's range was empty or not finite",
          graph.describe(node), scale);
  }
  return scales;
}

Quantization quantization_of(const Graph& graph, NodeId node) {
  const bool quantizes = is<Quantize>(graph.node(node).op);
  const ValueId codes = quantizes ? graph.output(node) : graph.input(node, 0);
  const ValueId reals = quantizes ? graph.input(node, 0) : graph.output(node);

  Quantization result{.code_type = graph.type(codes), .real_type = graph.type(reals)};
  if (quantizes && is_float8(result.code_type))
    result.saturates = graph.op<Quantize>(node).saturate;
  if (quantizes) result.precision = graph.op<Quantize>(node).precision;
  result.scales = scales_of(graph, node);
  result.zero_points.resize(result.scales.size());
  if (const std::optional<ValueId> given = graph.optional_input(node, 2)) {
    const std::vector<double> points = read_elements(parameter_of(graph, *given));
    std::ranges::transform(points, result.zero_points.begin(),
                           [](double point) { return static_cast<std::int32_t>(point); });
  }
  if (result.scales.size() > 1) {
    const std::int64_t axis =
        quantizes ? graph.op<Quantize>(node).axis : graph.op<Dequantize>(node).axis;
    result.axis = resolve_axis(axis, graph.shape(codes).size());
  }
  return result;
}

}  // namespace qfuse::graph
