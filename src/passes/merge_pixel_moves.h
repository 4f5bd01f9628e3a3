#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Several Transposes and reshapes that make tokens of an image's pixels, or an image of tokens,
/// become a Gather of whole rows and a Transpose to or from channels last, which costs nothing.
void merge_pixel_moves(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
