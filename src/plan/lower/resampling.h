#pragma once

#include "graph/graph.h"
#include "plan/lower/placer.h"

namespace qfuse::plan {

/// Lowers a Slice, a Resize or a Pad. What no view or store can do takes one Resampling layer up to
/// rank 5 if the batch stays as it is, and else one for each axis that changes.
void lower_selection(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer);

/// Reads the elements of `wanted`, which all lie in `input`, under `frame`. Both must have the
/// batch for their first axis, and axes_nest() must hold.
Resampling gathering(const View& input, const Layout& wanted, const Axes& frame);

}  // namespace qfuse::plan
