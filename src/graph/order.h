#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace qfuse::graph {

/// The `roots` and all that they depend on, each after its dependencies and otherwise in the order
/// of `roots`. A cycle is cut at some edge. Of `items` items, number i has edge_count(i) edges, and
/// depends on edge(i, 0) and so on, where those have a value.
std::vector<std::size_t> dependency_order(std::size_t items, const std::vector<std::size_t>& roots,
                                          const auto& edge_count, const auto& edge) {
  struct Visit {
    std::size_t item;
    std::size_t next_edge;
  };
  std::vector<std::size_t> order;
  order.reserve(roots.size());
  std::vector<bool> entered(items);
  std::vector<Visit> stack;  // Recursion would overflow on a deep graph.
  const auto enter = [&](std::optional<std::size_t> item) {
    if (!item || entered[*item]) return;
    entered[*item] = true;
    stack.push_back({*item, 0});
  };
  for (const std::size_t root : roots) {
    enter(root);
    while (!stack.empty()) {
      Visit& visit = stack.back();
      if (visit.next_edge < edge_count(visit.item)) {
        enter(edge(visit.item, visit.next_edge++));
      } else {
        order.push_back(visit.item);
        stack.pop_back();
      }
    }
  }
  return order;
}

/// The same where item i depends on the items dependencies[i].
inline std::vector<std::size_t> dependency_order(
    const std::vector<std::vector<std::size_t>>& dependencies,
    const std::vector<std::size_t>& roots) {
  return dependency_order(
      dependencies.size(), roots, [&](std::size_t item) { return dependencies[item].size(); },
      [&](std::size_t item, std::size_t number) { return dependencies[item][number]; });
}

}  // namespace qfuse::graph
