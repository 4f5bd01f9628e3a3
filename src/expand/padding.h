#pragma once

#include <optional>

#include "expand/builder.h"

// How to keep the padding of open tensors out of results. See Term.

namespace qfuse::expand {

/// Flags that broadcast to the capacity of `extents`, and mark the real elements. Nothing if all
/// are. With `minds_guard`, none is real where the builder's guard does not hold.
std::optional<Term> real_elements(Builder& builder, const Counts& extents, bool minds_guard);

/// With `value` in the padding of the marked axes.
Term fill_padding(const Term& x, const std::vector<bool>& axes, const Term& value);

/// With another capacity along an axis, which is cut or padded. That axis is then not open.
Term with_capacity(const Term& x, std::size_t axis, std::int64_t capacity);

/// Under extents that are known to be the same numbers.
Term fitted(const Term& x, const Counts& extents);

/// The extents to which the tensors broadcast. They are fitted to those, where they are not 1.
Counts fit_together(Terms& sides);

/// A list with the real elements first, in their order. It is not open.
Term packed(const Term& x);

/// To extents of the same volume.
Term reshape(const Term& x, const Counts& extents);

}  // namespace qfuse::expand
