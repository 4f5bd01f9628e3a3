#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Moves a Dequantize below the MaxPools, Transposes and reshapes that read it, which then work on
/// codes. Run after fold_parameters.
void move_dequantize_down(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
