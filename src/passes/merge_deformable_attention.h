#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Makes one WeightedSamples of a GridSample for each level, the Concat of their points, a Mul by
/// weights and a ReduceSum over the points.
void merge_deformable_attention(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
