#pragma once

#include <cstddef>
#include <vector>

namespace qfuse::graph {

/// The `roots` and all that they depend on, each after its dependencies and otherwise in the order
/// of `roots`. Item i depends on the items dependencies[i]. A cycle is cut at some edge.
std::vector<std::size_t> dependency_order(const std::vector<std::vector<std::size_t>>& dependencies,
                                          const std::vector<std::size_t>& roots);

}  // namespace qfuse::graph
