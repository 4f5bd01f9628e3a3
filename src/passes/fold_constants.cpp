#include "passes/fold_constants.h"

#include <algorithm>

#include "passes/fold.h"

namespace qfuse::passes {

using namespace graph;

void fold_constants(Graph& graph, Remarks& /*remarks*/) {
  const auto as_weights = [&](Use use) {
    return use.input == 1 && has_weights(graph.node(use.node).op);
  };
  std::vector<NodeId> targets = graph.nodes();
  std::erase_if(targets, [&](NodeId node) {
    const ValueId result = graph.output(node);
    return graph.is_run_time(result) || (is<Dequantize>(graph.node(node).op) &&
                                         std::ranges::any_of(graph.uses(result), as_weights));
  });
  fold(graph, targets, "fold_constants");
}

}  // namespace qfuse::passes
