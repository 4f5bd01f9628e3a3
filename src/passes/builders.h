#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/elements.h"
#include "graph/patch.h"

// Nodes and constants that several rewrites add, and what they ask first.

namespace qfuse::passes {

inline bool has_one_reader(const graph::Graph& graph, graph::ValueId value) {
  return graph.use_count(value) == 1 && !graph.is_output(value);
}

/// Nothing unless the value is a constant of one float.
inline std::optional<double> single_number(const graph::Graph& graph, graph::ValueId value) {
  const Tensor* constant = graph.constant(value);
  if (!constant || constant->size() != 1 || !is_half_or_single(constant->type()))
    return std::nullopt;
  return to_floats(*constant).front();
}

inline Tensor integers(const std::vector<std::int64_t>& values) {
  Tensor list(DType::i64, {std::ssize(values)});
  std::ranges::copy(values, list.values<std::int64_t>().begin());
  return list;
}

inline graph::ValueId add_integers(graph::Patch& patch, const std::vector<std::int64_t>& values) {
  return patch.add_constant(integers(values));
}

/// Among the inputs of a Pad. Its type must match even where the mode ignores it.
inline void set_fill(graph::Patch& patch, std::vector<graph::ValueId>& inputs, const Tensor& fill) {
  inputs.resize(std::max<std::size_t>(inputs.size(), 3));
  inputs[2] = patch.add_constant(fill);
}

inline graph::ValueId add_reshape(graph::Patch& patch, graph::NodeId original, graph::ValueId input,
                                  const Shape& shape) {
  return patch.add(original, graph::Reshape{.allow_zero = true},
                   {input, add_integers(patch, shape)});
}

}  // namespace qfuse::passes
