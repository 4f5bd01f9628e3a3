#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Turns a convolution of large patches that do not overlap into a move of each patch into the
/// channels, and a 1x1 convolution. Run before rearrange_weight_codes.
void flatten_patches(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
