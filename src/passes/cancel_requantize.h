#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Removes a Quantize that gives back exactly the codes which the Dequantize before it read.
/// Run after move_dequantize_down, which brings such pairs together.
void cancel_requantize(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
