#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Makes one Attention of q (k' v), where v is padded with a column of ones by whose result the
/// others are divided, or of the transpose of all that. A Relu on both q and k joins it.
void merge_linear_attention(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
