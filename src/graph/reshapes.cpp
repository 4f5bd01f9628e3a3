#include "graph/reshapes.h"

namespace qfuse::graph {

bool is_model_input(const Graph& graph, ValueId value) {
  while (const std::optional<NodeId> node = graph.producer(value)) {
    if (!is_reshape(graph.node(*node).op)) return false;
    value = graph.input(*node, 0);
  }
  return graph.is_run_time(value);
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

}  // namespace qfuse::graph
