#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Moves a Quantize above the MaxPools, Transposes and reshapes that feed only it, and into the
/// parts of a Concat, Slice, Pad or Resize: towards the layer that can fuse it. Run after
/// move_dequantize_down, which keeps codes that already exist.
void move_quantize_up(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
