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

  const auto needs_interpreter = [&](NodeId node) {
    return !graph.is_run_time(graph.output(node)) && !graph.known(graph.output(node));
  };
  Tensors shape_arithmetic;
  std::vector<std::string> wanted;
  for (const NodeId node : order) {
    if (!needs_interpreter(node)) continue;
    for (const ValueId input : graph.node(node).inputs)
      if (const Tensor* known = graph.known(input); known && graph.producer(input))
        shape_arithmetic[graph.name(input)] = *known;
    if (fates[index_of(node)].leaves_constant) wanted.push_back(graph.name(graph.output(node)));
  }
  const Tensors computed = interpret_from(graph, shape_arithmetic, wanted);
  const auto elements_of = [&](ValueId value) {
    return graph.known(value) ? *graph.known(value) : computed.at(graph.name(value));
  };

  Patch patch(graph, std::move(label));
  for (const NodeId node : order) {
    const Fate& fate = fates[index_of(node)];
    if (!fate.goes) continue;
    const ValueId result = graph.output(node);
    if (fate.leaves_constant) patch.replace(result, patch.add_constant(elements_of(result)));
    if (fate.heir) patch.absorb(node, *fate.heir);
    patch.remove(node);
  }
  graph.apply(std::move(patch));
}

}  // namespace qfuse::passes
