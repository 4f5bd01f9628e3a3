#include "graph/reshapes.h"

#include <algorithm>

namespace qfuse::graph {

ValueId before_reshapes(const Graph& graph, ValueId value) {
  for (std::optional<NodeId> node;
       (node = graph.producer(value)) && is_reshape(graph.node(*node).op);)
    value = graph.input(*node, 0);
  return value;
}

bool is_model_output(const Graph& graph, ValueId value) {
  return std::ranges::any_of(graph.outputs(), [&](const Port& output) {
    return before_reshapes(graph, output.value) == before_reshapes(graph, value);
  });
}

bool is_model_input(const Graph& graph, ValueId value) {
  const ValueId source = before_reshapes(graph, value);
  return !graph.producer(source) && graph.is_run_time(source);
}

std::vector<NodeId> readers_past_reshapes(const Graph& graph, ValueId value) {
  std::vector<NodeId> readers;
  for (std::vector pending{value}; !pending.empty();) {
    const ValueId next = pending.back();
    pending.pop_back();
    for (const Use use : graph.uses(next)) {
      if (is_reshape(graph.node(use.node).op))
        pending.push_back(graph.output(use.node));
      else
        readers.push_back(use.node);
    }
  }
  return readers;
}

std::span<const ValueId> moved_inputs(const Node& node) {
  return std::span(node.inputs).first(is<Concat>(node.op) ? node.inputs.size() : 1);
}

}  // namespace qfuse::graph
