#include "quantize/weights/layout.h"

#include "core/error.h"

namespace qfuse::quantizer {

using namespace graph;

WeightLayout::WeightLayout(const Graph& graph, NodeId layer) {
  const Op& op = graph.node(layer).op;
  const Shape& shape = graph.shape(graph.input(layer, 1));
  const auto* gemm = std::get_if<Gemm>(&op);
  if (const auto* conv = std::get_if<Conv>(&op)) groups = conv->groups;
  if (const auto* transposed = std::get_if<ConvTranspose>(&op)) groups = transposed->groups;
  if (groups < 1 || shape[0] % groups != 0)
    fail("{} has {} groups, which do not divide its weights {}", graph.describe(layer), groups,
         to_string(shape));
  filters_first = is<Conv>(op) || (gemm && gemm->transpose_b);
  filters = filters_first ? shape[0] : shape[1] * groups;
  channels = filters_first ? shape[1] * groups : shape[0];
  taps = element_count({shape.begin() + 2, shape.end()});
  output_axis = 1 - std::ssize(shape);
  input_axis = gemm && gemm->transpose_a ? -2 : output_axis;
}

}  // namespace qfuse::quantizer
