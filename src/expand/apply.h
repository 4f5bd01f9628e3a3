#pragma once

#include <optional>

#include "expand/builder.h"

namespace qfuse::expand {

/// The operator's result as ONNX defines it, also where inputs are open or parameters are computed.
Term apply_op(const graph::Op& op, const Terms& inputs);

/// Whether Builder::emit() does the same.
bool is_plain(const graph::Op& op, const Terms& inputs);

// The parts of apply_op().

/// Nothing unless it is arithmetic on the extents of open tensors.
std::optional<Term> apply_to_numbers(const graph::Op& op, const Terms& inputs);

/// Nothing unless it has weights, factors or bounds that depend on data.
std::optional<Term> apply_with_computed_parameters(const graph::Op& op, const Terms& inputs);

/// Nothing unless it only moves elements, or makes a Range.
std::optional<Term> apply_movement(const graph::Op& op, const Terms& inputs);

}  // namespace qfuse::expand
