#pragma once

#include "expand/builder.h"

namespace qfuse::expand {

/// A Resize to `sizes`, one for each of its axes, where those or the input's extents depend on
/// data.
Term resize_to(const graph::Resize& op, Term x, const Counts& sizes);

}  // namespace qfuse::expand
