#include "passes/fold_parameters.h"

#include "core/elements.h"
#include "core/format.h"
#include "graph/infer.h"
#include "passes/fold.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// Back ends run only pointwise and window operators on inputs that are all constants.
bool no_back_end_runs(const Graph& graph, NodeId node) {
  const auto is_activation = [&](ValueId value) {
    const DType type = graph.type(value);
    return is_half_or_single(type) || is_quantized(type);
  };
  const Op& op = graph.node(node).op;
  const bool runs = is_unary(op) || is_binary(op) || is_reshape(op) || has_weights(op) ||
                    is<BatchNorm, MaxPool, AveragePool, GlobalAveragePool, GlobalMaxPool,
                       ReduceMean, Transpose, Cast, Quantize, Dequantize>(op);
  return !graph.is_run_time(graph.output(node)) &&
         !(runs && is_activation(graph.input(node, 0)) && is_activation(graph.output(node)));
}

/// The codes behind the weights of `node` if it reads them straight from a Dequantize, else the
/// weights themselves.
ValueId stored_weights(const Graph& graph, NodeId node, Remarks& remarks) {
  const ValueId weights = graph.input(node, 1);
  std::optional<NodeId> source = graph.producer(weights);
  while (source &&
         (is_reshape(graph.node(*source).op) || is<Cast, Transpose>(graph.node(*source).op)))
    source = graph.producer(graph.input(*source, 0));
  if (!source || !is<Dequantize>(graph.node(*source).op)) return weights;
  const ValueId codes = graph.input(*source, 0);
  if (!is_quantized(graph.type(codes))) return weights;
  if (graph.output(*source) == weights) return codes;
  remarks.missed(
      {{graph.node(*source).name, graph.node(node).name},
       formatted("the weights '{}' are rearranged or cast after their DequantizeLinear, so "
                 "they are stored as floats",
                 graph.name(weights)),
       formatted("put the DequantizeLinear directly before {}", graph.describe(node))});
  return weights;
}

}  // namespace

void fold_parameters(Graph& graph, Remarks& remarks) {
  std::vector<NodeId> targets;
  for (const NodeId id : graph.nodes()) {
    if (no_back_end_runs(graph, id)) {
      targets.push_back(id);
      continue;
    }
    const Node& node = graph.node(id);
    for (std::size_t i = signature(node.op).first_parameter; i < node.inputs.size(); ++i) {
      const bool is_weights = i == 1 && has_weights(node.op);
      const ValueId parameter = is_weights ? stored_weights(graph, id, remarks) : node.inputs[i];
      if (const std::optional<NodeId> source = graph.producer(parameter))
        targets.push_back(*source);
    }
  }
  fold(graph, targets, "fold_parameters");
}

}  // namespace qfuse::passes
