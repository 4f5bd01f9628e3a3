#include "passes/remove_dead_nodes.h"

#include "graph/patch.h"

namespace qfuse::passes {

using namespace graph;

void remove_dead_nodes(Graph& graph, Remarks& /*remarks*/) {
  const std::vector<NodeId> order = graph.nodes();
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    const ValueId result = graph.output(*node);
    if (graph.use_count(result) > 0 || graph.is_output(result)) continue;
    Patch patch(graph, "remove_dead_nodes");
    patch.remove(*node);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
