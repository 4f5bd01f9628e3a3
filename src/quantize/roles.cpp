#include "quantize/roles.h"

#include <algorithm>

#include "core/elements.h"
#include "passes/move_quantize_into_parts.h"

namespace qfuse::quantizer {

using namespace graph;

bool is_layer(const Graph& graph, NodeId node) {
  const Op& op = graph.node(node).op;
  if (!has_weights(op) || !is_activation(graph, graph.input(node, 0))) return false;
  const Tensor* weights = graph.constant(graph.input(node, 1));
  if (!weights || weights->size() == 0) return false;
  return is<Gemm, MatMul>(op) ? weights->shape().size() == 2 : weights->shape().size() > 2;
}

bool is_elementwise(const Op& op) {
  return is_unary(op) || is_binary(op) ||
         is<BatchNorm, Math, Combine, Where, Cast, Quantize, Dequantize>(op);
}

bool rearranges(const Op& op) { return is_reshape(op) || is<Transpose>(op); }

bool joins_or_cuts(const Op& op) {
  return is<Split>(op) || (passes::arranges_parts(op) && !is<Pad>(op));
}

bool selects(const Op& op) {
  return rearranges(op) || joins_or_cuts(op) || is<Pad, MaxPool, MoveBlocks>(op);
}

bool is_pool(const Graph& graph, NodeId node) {
  const Op& op = graph.node(node).op;
  if (const auto* reduce = std::get_if<Reduce>(&op)) {
    // A mean over one axis is more likely a part of a spelled-out normalization.
    const std::optional<ValueId> axes = graph.optional_input(node, 1);
    return (reduce->kind == Reduce::Kind::mean || reduce->kind == Reduce::Kind::max) && axes &&
           graph.constant(*axes) && graph.constant(*axes)->size() > 1;
  }
  return is<AveragePool, GlobalAveragePool, GlobalMaxPool>(op) || (is<Resize>(op) && !selects(op));
}

bool samples_at_grid(const Op& op) {
  const auto* composite = std::get_if<Composite>(&op);
  return composite && composite->signature.name == "GridSample";
}

bool prepares_attention(const Graph& graph, NodeId node) {
  const auto is_fixed = [&](ValueId input) { return !graph.is_run_time(input); };
  const bool scales =
      is<Mul, Div>(graph.node(node).op) && std::ranges::any_of(graph.node(node).inputs, is_fixed);
  if (!scales && !is<Relu>(graph.node(node).op)) return false;
  do {
    if (graph.use_count(graph.output(node)) != 1) return false;
    node = graph.uses(graph.output(node)).front().node;
  } while (rearranges(graph.node(node).op) || is<Cast>(graph.node(node).op));
  return is<MatrixProduct>(graph.node(node).op);
}

bool is_activation(const Graph& graph, ValueId value) {
  return graph.is_run_time(value) && is_half_or_single(graph.type(value)) &&
         !graph.value(value).is_sequence && !graph.depends_on_sizes(value);
}

}  // namespace qfuse::quantizer
