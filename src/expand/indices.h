#pragma once

#include "expand/builder.h"

// The operators of graph/ops/indexing.h, for open tensors too.

namespace qfuse::expand {

/// Indices into axes of these `extents`, which broadcast along the indices' last axis if there are
/// several. A run fails if a real one lies outside. Those in the padding become harmless, as `rule`
/// says.
Term checked_indices(const Term& indices, const Counts& extents,
                     graph::Check::Rule rule = graph::Check::Rule::index);

/// The same for a gather along one axis, but as they are if that checks them well enough.
Term indices_to_gather(const Term& indices, const Count& extent);

/// Along the other axes, the indices have the data's extents or 1.
Term gather_elements(const Term& data, const Term& indices, std::size_t axis);

/// The indices are checked already, by Check::Rule::place. See graph::Scatter.
Term scatter(const Term& data, const Term& indices, const Term& updates, std::size_t axis,
             graph::Scatter::Reduction reduction);

Term cumulative_sum(const Term& x, std::size_t axis, bool exclusive = false, bool reverse = false);

/// The places of the flags of a list that are set: an open list, whose padding is zeros. If the
/// caller does not know their `count`, the user's bound applies to it.
Term positions_of(const Term& flags, const std::optional<Count>& count = {});

/// A gather of indices that are all valid, those in their padding too.
Term take(const Term& x, const Term& indices, std::size_t axis);

}  // namespace qfuse::expand
