#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Folds every node that reads no run-time value, except the Dequantize of weight codes.
/// Run after fold_parameters.
void fold_constants(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
