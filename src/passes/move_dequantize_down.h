#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Moves a Dequantize below the MaxPools, Transposes, reshapes, Slices, Pads and nearest Resizes
/// that read it, which then work on codes. So does a Concat whose inputs all have the same
/// parameters. Run after fold_parameters.
void move_dequantize_down(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
