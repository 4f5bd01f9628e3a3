#include "graph/order.h"

namespace qfuse::graph {

std::vector<std::size_t> dependency_order(const std::vector<std::vector<std::size_t>>& dependencies,
                                          const std::vector<std::size_t>& roots) {
  struct Visit {
    std::size_t item;
    std::size_t next_dependency;
  };
  std::vector<std::size_t> order;
  std::vector<bool> entered(dependencies.size());
  std::vector<Visit> stack;  // Recursion would overflow on a deep graph.
  const auto enter = [&](std::size_t item) {
    if (entered[item]) return;
    entered[item] = true;
    stack.push_back({item, 0});
  };
  for (const std::size_t root : roots) {
    enter(root);
    while (!stack.empty()) {
      Visit& visit = stack.back();
      if (visit.next_dependency < dependencies[visit.item].size()) {
        enter(dependencies[visit.item][visit.next_dependency++]);
      } else {
        order.push_back(visit.item);
        stack.pop_back();
      }
    }
  }
  return order;
}

}  // namespace qfuse::graph
