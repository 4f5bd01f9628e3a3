#include "passes/quantize_weights.h"

#include <algorithm>

#include "graph/verify.h"
#include "passes/fold.h"

namespace qfuse::passes {

using namespace graph;

void quantize_weights(Graph& graph) {
  // Narrower than being known at build time: these do not depend on the inputs' shapes either.
  std::vector<bool> from_constants(graph.value_limit());
  std::vector<NodeId> targets;
  for (const NodeId id : graph.nodes()) {
    const Node& node = graph.node(id);
    const auto is_fixed = [&](ValueId input) {
      return graph.constant(input) || from_constants[index_of(input)];
    };
    if (is<Composite>(node.op) || !std::ranges::all_of(node.inputs, is_fixed)) continue;
    from_constants[index_of(graph.output(id))] = true;
    if (is<Quantize>(node.op)) targets.push_back(id);
  }
  fold(graph, targets, "quantize_weights");
  verify(graph, "quantize_weights");
}

}  // namespace qfuse::passes
