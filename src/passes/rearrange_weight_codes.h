#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Moves the Dequantize of constant codes below the Transposes and reshapes that read it, with the
/// axis of its scales, and folds a constant gain after it into the scales. Run before
/// fold_parameters, which then folds the moves into the codes.
void rearrange_weight_codes(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
