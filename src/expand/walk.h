#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "expand/builder.h"

namespace qfuse::expand {

/// A tensor, or a sequence of them. A sequence has a fixed length, and exists only during a build.
using Item = std::variant<Term, Terms>;
using Items = std::vector<Item>;

/// Throws Error for a sequence.
const Term& tensor_in(const Item& item);

/// Writes the nodes of a graph into the builder's. Returns what stands for each of its values, by
/// id. Tensors keep their names if it is the model itself, and not a body.
std::vector<std::optional<Item>> walk(Builder& builder, const graph::Graph& graph,
                                      const Items& inputs, bool is_model);

/// The outputs of a body, in the order of the file.
Items run_body(Builder& builder, const graph::Graph& body, const Items& inputs);

}  // namespace qfuse::expand
