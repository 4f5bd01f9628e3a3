#include "passes/fold.h"

#include <optional>
#include <utility>

#include "graph/interpreter.h"
#include "graph/patch.h"

namespace qfuse::passes {

using namespace graph;

namespace {

struct Fate {
  bool goes = false;
  bool leaves_constant = false;
  std::optional<ValueId> heir;
};

/// Indexed by node.
std::vector<Fate> decide_fates(const Graph& graph, const std::vector<NodeId>& order,
                               const std::vector<NodeId>& targets) {
  std::vector<Fate> fates(graph.node_limit());
  for (const NodeId target : targets) fates[index_of(target)].goes = true;
  for (auto node = order.rbegin(); node != order.rend(); ++node) {
    const ValueId result = graph.output(*node);
    if (graph.is_run_time(result)) continue;
    Fate& fate = fates[index_of(*node)];
    bool needed = graph.is_output(result);
    for (const Use use : graph.uses(result)) {
      const Fate& reader = fates[index_of(use.node)];
      needed = needed || !reader.goes;
      if (!fate.heir) fate.heir = reader.goes ? reader.heir : graph.output(use.node);
    }
    fate.leaves_constant = fate.goes && needed;
    fate.goes = fate.goes || !needed;
  }
  return fates;
}

}  // namespace

void fold(Graph& graph, const std::vector<NodeId>& targets, std::string label) {
  const std::vector<NodeId> order = graph.nodes();
  const std::vector<Fate> fates = decide_fates(graph, order, targets);

  Tensors shape_arithmetic;
  std::vector<std::string> wanted;
  for (const NodeId node : order) {
    const ValueId result = graph.output(node);
    if (const Tensor* known = graph.known(result)) shape_arithmetic[graph.name(result)] = *known;
    if (fates[index_of(node)].leaves_constant) wanted.push_back(graph.name(result));
  }
  const Tensors constants = interpret_from(graph, shape_arithmetic, wanted);

  Patch patch(graph, std::move(label));
  for (const NodeId node : order) {
    const Fate& fate = fates[index_of(node)];
    if (!fate.goes) continue;
    const ValueId result = graph.output(node);
    if (fate.leaves_constant)
      patch.replace(result, patch.add_constant(constants.at(graph.name(result))));
    if (fate.heir) patch.absorb(node, *fate.heir);
    patch.remove(node);
  }
  graph.apply(std::move(patch));
}

}  // namespace qfuse::passes
