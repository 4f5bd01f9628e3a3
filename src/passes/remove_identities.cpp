#include "passes/remove_identities.h"

#include <algorithm>

#include "graph/movement.h"
#include "graph/patch.h"

namespace qfuse::passes {

using namespace graph;

namespace {

bool keeps_its_input(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const ValueId result = graph.output(id);
  if (graph.type(result) != graph.type(node.inputs[0]) ||
      graph.shape(result) != graph.shape(node.inputs[0]))
    return false;
  if (const auto* slice = std::get_if<Slice>(&node.op))
    return std::ranges::all_of(slice_of(*slice, operands_of(graph, node.inputs)),
                               [](const SliceAxis& axis) { return axis.step > 0; });
  return !is<Pad>(node.op) ||
         std::ranges::all_of(pads_of(operands_of(graph, node.inputs)),
                             [](const PadAxis& axis) { return axis.before == 0; });
}

}  // namespace

void remove_identities(Graph& graph, Remarks& /*remarks*/) {
  // Backwards, so that a chain does not hand a growing list of absorbed nodes along.
  const std::vector<NodeId> identities = graph.find_all<Identity, Cast, Slice, Pad>();
  for (auto node = identities.rbegin(); node != identities.rend(); ++node) {
    const ValueId result = graph.output(*node);
    if (graph.is_output(result) || !keeps_its_input(graph, *node)) continue;
    Patch patch(graph, "remove_identities");
    patch.absorb_into_readers(*node);
    patch.replace(result, graph.input(*node, 0));
    patch.remove(*node);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
