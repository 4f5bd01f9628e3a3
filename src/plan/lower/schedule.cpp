#include "plan/lower/schedule.h"

#include <algorithm>
#include <tuple>

namespace qfuse::plan {
namespace {

using graph::index_of;
using graph::NodeId;
using graph::ValueId;

/// By value: the most nodes on any path to it.
std::vector<std::size_t> find_depths(const graph::Graph& graph) {
  std::vector<std::size_t> depths(graph.value_limit());
  for (const NodeId node : graph.nodes()) {
    std::size_t& depth = depths[index_of(graph.output(node))];
    for (const ValueId input : graph.node(node).inputs)
      depth = std::max(depth, depths[index_of(input)] + 1);
  }
  return depths;
}

}  // namespace

std::vector<NodeId> schedule(const graph::Graph& graph) {
  const std::vector<std::size_t> depths = find_depths(graph);
  const auto cost_of_storing = [&](ValueId value) {
    return std::tuple(element_count(graph.shape(value)), !graph.producer<graph::Dequantize>(value),
                      depths[index_of(value)]);
  };

  // Depth first, on a stack of our own, since graphs can be very deep.
  struct Visit {
    ValueId value;
    bool inputs_are_done = false;
  };
  std::vector<Visit> stack;
  for (const graph::Port& output : graph.outputs()) stack.push_back({output.value});
  std::ranges::reverse(stack);

  std::vector<NodeId> order;
  std::vector<bool> entered(graph.node_limit());
  std::vector<ValueId> inputs;
  while (!stack.empty()) {
    const Visit visit = stack.back();
    stack.pop_back();
    const std::optional<NodeId> node = graph.producer(visit.value);
    if (!node) continue;
    if (visit.inputs_are_done) order.push_back(*node);
    if (entered[index_of(*node)]) continue;

    entered[index_of(*node)] = true;
    stack.push_back({visit.value, true});
    inputs = graph.node(*node).inputs;
    std::erase_if(inputs, [&](ValueId input) { return !graph.producer(input); });
    if (inputs.size() > 1) std::ranges::stable_sort(inputs, std::greater{}, cost_of_storing);
    for (const ValueId input : inputs) stack.push_back({input});
  }
  return order;
}

}  // namespace qfuse::plan
