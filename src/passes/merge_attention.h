#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Makes one Attention of a product of two tensors, its factors and biases, a Softmax and a second
/// product. The scores then never reach memory.
void merge_attention(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
