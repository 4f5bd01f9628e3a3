#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Makes a Pad part of the padding of each convolution or pool that reads it, where that gives the
/// same result. Run after move_quantize_up, which leaves at most a Dequantize between the two.
void fold_padding(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
