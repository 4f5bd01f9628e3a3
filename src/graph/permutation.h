#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <vector>

#include "graph/graph.h"
#include "graph/infer.h"

namespace qfuse::graph {

/// For each axis of a transposed tensor, the axis that it was before.
using Permutation = std::vector<std::size_t>;

inline Permutation identity(std::size_t rank) {
  Permutation axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

inline Permutation swapping_last_axes(std::size_t rank) {
  Permutation axes = identity(rank);
  std::swap(axes.end()[-1], axes.end()[-2]);
  return axes;
}

/// Makes the last axis the second.
inline Permutation to_channels_first(std::size_t rank) {
  Permutation axes = identity(rank);
  std::rotate(axes.begin() + 1, axes.end() - 1, axes.end());
  return axes;
}

/// Of a shape, the transposed shape. Of a permutation, the one that does it and then `axes`.
template <class Item>
std::vector<Item> permuted(const std::vector<Item>& items, const Permutation& axes) {
  std::vector<Item> result;
  for (const std::size_t axis : axes) result.push_back(items[axis]);
  return result;
}

inline Permutation inverse(const Permutation& axes) {
  Permutation result(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) result[axes[i]] = i;
  return result;
}

/// False if only axes of length one change places, so that a reshape would do.
inline bool reorders_elements(const Shape& shape, Permutation axes) {
  std::erase_if(axes, [&](std::size_t axis) { return shape[axis] == 1; });
  return !std::ranges::is_sorted(axes);
}

inline Permutation permutation_of(const Graph& graph, NodeId transpose) {
  return permutation_of(graph.op<Transpose>(transpose),
                        graph.shape(graph.input(transpose, 0)).size());
}

inline Transpose transpose_by(const Permutation& axes) { return {{axes.begin(), axes.end()}}; }

}  // namespace qfuse::graph
