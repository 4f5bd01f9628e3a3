#pragma once

#include <vector>

#include "graph/graph.h"

namespace qfuse::plan {

/// `order` without the Transposes and Slices that only Attention and WeightedSamples nodes need.
/// Those read through them, by strides.
std::vector<graph::NodeId> without_head_splits(const graph::Graph& graph,
                                               std::vector<graph::NodeId> order);

}  // namespace qfuse::plan
