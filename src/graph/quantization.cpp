#include "graph/quantization.h"

#include <cmath>

#include "core/elements.h"
#include "core/error.h"
#include "graph/infer.h"

namespace qfuse::graph {

Quantization quantization_of(const Graph& graph, NodeId node) {
  const auto parameter = [&](ValueId id) -> const Tensor& {
    ensure(graph.has_shapes() && graph.constant(id), "quantization parameters are not folded");
    return *graph.constant(id);
  };
  const bool quantizes = is<Quantize>(graph.node(node).op);
  const ValueId codes = quantizes ? graph.output(node) : graph.input(node, 0);
  const ValueId reals = quantizes ? graph.input(node, 0) : graph.output(node);

  Quantization result{.code_type = graph.type(codes), .real_type = graph.type(reals)};
  if (quantizes && is_float8(result.code_type))
    result.saturates = graph.op<Quantize>(node).saturate;
  if (quantizes) result.precision = graph.op<Quantize>(node).precision;
  result.scales = to_floats(parameter(graph.input(node, 1)).converted(result.precision));
  for (const float scale : result.scales) {
    if (!std::isfinite(scale) || (quantizes && scale == 0))
      fail(
          "{} has the scale {}; expected a finite number other than zero\n"
          "  help: calibrate the model again; this tensor's range was empty or not finite",
          graph.describe(node), scale);
  }
  result.zero_points.resize(result.scales.size());
  if (const std::optional<ValueId> given = graph.optional_input(node, 2)) {
    const Tensor& points = parameter(*given);
    for (std::int64_t i = 0; i < points.size(); ++i)
      result.zero_points[i] =
          static_cast<std::int32_t>(read_element(points.bytes().data(), points.type(), i));
  }
  if (result.scales.size() > 1) {
    const std::int64_t axis =
        quantizes ? graph.op<Quantize>(node).axis : graph.op<Dequantize>(node).axis;
    result.axis = resolve_axis(axis, graph.shape(codes).size());
  }
  return result;
}

}  // namespace qfuse::graph
