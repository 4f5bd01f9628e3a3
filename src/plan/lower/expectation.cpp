#include "core/elements.h"
#include "graph/infer.h"
#include "plan/lower/frame.h"
#include "plan/lower/head.h"

namespace qfuse::plan {

Head with_softmax_inside(const graph::Graph& graph, Head product) {
  const auto& conv = std::get<Convolution>(product.operation);
  const std::optional<graph::NodeId> softmax = graph.producer<graph::Softmax>(product.input);
  if (!softmax || !is_per_pixel(conv) || conv.filters() > 1 || conv.channels_per_group() < 2 ||
      product.is_transposed)
    return product;
  const auto& op = graph.op<graph::Softmax>(*softmax);
  const Shape& shape = graph.shape(product.input);
  const Axes rows = frame_along(shape, graph::resolve_axis(op.axis, shape.size()));
  if (op.kind == graph::Softmax::Kind::log || !same_channels(rows, product.input_frame))
    return product;

  const std::vector<float> weights = to_floats(conv.weights);
  const double step = weights[1];
  for (std::size_t i = 0; i < weights.size(); ++i)
    if (weights[i] != static_cast<float>(step * static_cast<double>(i))) return product;

  const Stored scores = stored_form(graph, graph.input(*softmax, 0));
  product.input = scores.value;
  product.operation =
      Reduction{Reduction::Kind::expected_index, {false, true}, decoding_of(scores)};
  product.from_source.scale.front() *= step;
  return product;
}

}  // namespace qfuse::plan
