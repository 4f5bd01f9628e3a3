#include "passes/move_dequantize_down.h"

#include "graph/patch.h"
#include "graph/reshapes.h"
#include "passes/commute.h"

namespace qfuse::passes {

using namespace graph;

void move_dequantize_down(Graph& graph, Remarks& remarks) {
  // Forwards, so that a moved Dequantize meets the next selector too.
  for (const NodeId selector : graph.nodes()) {
    if (!graph.contains(selector) || !selects_elements(graph.node(selector).op)) continue;
    const ValueId floats = graph.input(selector, 0);
    const std::optional<NodeId> dequantize = graph.producer<Dequantize>(floats);
    if (!dequantize) continue;
    // The layer before it stores a model's output in any order.
    if (is<Transpose>(graph.node(selector).op) &&
        readers_past_reshapes(graph, graph.output(selector)).empty())
      continue;
    if (!commutes(graph, *dequantize, selector, remarks)) continue;

    Patch patch(graph, "move_dequantize_down");
    const ValueId codes = patch.add_copy(selector, graph.input(*dequantize, 0));
    patch.replace(graph.output(selector), patch.add_copy(*dequantize, codes));
    patch.remove(selector);
    if (graph.use_count(floats) == 1 && !graph.is_output(floats)) patch.remove(*dequantize);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
