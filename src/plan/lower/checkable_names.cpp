#include "plan/lower/checkable_names.h"

#include <utility>

#include "graph/permutation.h"
#include "plan/lower/parameters.h"

namespace qfuse::plan {

using graph::NodeId;
using graph::Permutation;
using graph::ValueId;

CheckableNames::CheckableNames(const graph::Graph& graph, const graph::Graph& imported,
                               std::span<const NodeId> order, Plan& plan)
    : graph_(graph), imported_(imported), plan_(plan) {
  for (const NodeId node : order)
    if (const graph::Value& result = graph.value(graph.output(node)); result.origin)
      plan_.origins.emplace(result.name, *result.origin);
  for (const NodeId node : order)
    if (!graph::is<graph::Transpose>(graph.node(node).op)) derive(node);
}

std::string CheckableNames::of(ValueId value) const {
  // A Quantize or Dequantize that moved across reshapes leaves the imported name on one side only.
  while (!is_checkable(graph_.name(value))) {
    const std::optional<NodeId> node = graph_.producer(value);
    if (!node || !graph::is_reshape(graph_.node(*node).op)) break;
    value = graph_.input(*node, 0);
  }
  return graph_.name(value);
}

void CheckableNames::derive_origin(NodeId transpose, ValueId result) {
  const ValueId input = graph_.input(transpose, 0);
  if (is_checkable(of(input))) return;
  const Permutation back = graph::inverse(graph::permutation_of(graph_, transpose));
  plan_.origins.emplace(graph_.name(input),
                        graph::Origin{of(result), graph_.shape(graph_.output(transpose)),
                                      graph::transpose_by(back).permutation});
}

bool CheckableNames::is_checkable(const std::string& name) const {
  return imported_.find_value(name) || plan_.origins.contains(name);
}

void CheckableNames::derive(NodeId node) {
  const graph::Op& op = graph_.node(node).op;
  const ValueId result = graph_.output(node);
  if (!graph_.is_run_time(result) || is_checkable(graph_.name(result)) || graph::is_reshape(op) ||
      graph::has_weights(op))
    return;
  Derivation derivation{op};
  for (const ValueId input : graph_.node(node).inputs)
    derivation.inputs.push_back(graph_.is_run_time(input)
                                    ? Derivation::Input{of(input), graph_.shape(input)}
                                    : Derivation::Input{.constant = constant_value(graph_, input)});
  plan_.derivations.emplace(graph_.name(result), std::move(derivation));
}

}  // namespace qfuse::plan
