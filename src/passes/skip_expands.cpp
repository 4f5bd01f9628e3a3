#include "passes/skip_expands.h"

#include "graph/patch.h"

namespace qfuse::passes {

using namespace graph;

void skip_expands(Graph& graph, Remarks& /*remarks*/) {
  for (const NodeId id : graph.find_all<Add, Sub, Mul, Div>()) {
    const ValueId result = graph.output(id);
    for (const std::size_t side : {0, 1}) {
      std::vector<ValueId> inputs = graph.node(id).inputs;
      const ValueId expanded = inputs[side];
      const std::optional<NodeId> expand = graph.producer<Expand>(expanded);
      if (!expand || graph.shape(inputs[1 - side]) != graph.shape(result)) continue;

      Patch patch(graph, "skip_expands");
      inputs[side] = graph.input(*expand, 0);
      const ValueId direct = patch.add(id, graph.node(id).op, inputs);
      patch.absorb(*expand, direct);
      patch.replace(result, direct);
      patch.remove(id);
      if (graph.use_count(expanded) == 1 && !graph.is_output(expanded)) patch.remove(*expand);
      graph.apply(std::move(patch));
      break;
    }
  }
}

}  // namespace qfuse::passes
