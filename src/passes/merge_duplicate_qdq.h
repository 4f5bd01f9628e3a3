#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Merges Quantize nodes, and Dequantize nodes, that read one value with parameters of equal value.
/// Run after fold_parameters, and again after passes that move such nodes.
void merge_duplicate_qdq(graph::Graph& graph, graph::Remarks& remarks);

/// The same, for the readers of one value.
void merge_duplicate_readers(graph::Graph& graph, graph::ValueId value);

}  // namespace qfuse::passes
