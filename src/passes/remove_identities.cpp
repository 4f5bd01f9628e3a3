#include "passes/remove_identities.h"

#include "graph/patch.h"

namespace qfuse::passes {

using namespace graph;

void remove_identities(Graph& graph, Remarks& /*remarks*/) {
  // Backwards, so that a chain does not hand a growing list of absorbed nodes along.
  const std::vector<NodeId> identities = graph.find_all<Identity, Cast>();
  for (auto node = identities.rbegin(); node != identities.rend(); ++node) {
    const ValueId result = graph.output(*node);
    if (graph.is_output(result) || graph.type(result) != graph.type(graph.input(*node, 0)))
      continue;
    Patch patch(graph, "remove_identities");
    patch.absorb_into_readers(*node);
    patch.replace(result, graph.input(*node, 0));
    patch.remove(*node);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
