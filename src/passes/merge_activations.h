#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Replaces the nodes into which exporters take Swish, HardSwish, Gelu, Mish and PRelu apart with
/// that one operator, whose epilogue is shorter. Results change only by float rounding. A Q/DQ
/// among the nodes, or another reader of one, leaves them as they are. Run after cancel_transposes.
void merge_activations(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
