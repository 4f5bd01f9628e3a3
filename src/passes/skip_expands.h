#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Lets Add, Sub, Mul and Div read past an Expand where they would broadcast to the same shape by
/// themselves. `x * gate.expand_as(x)` is then a squeeze and excitation like any other.
/// Run before fold_constants, which would store the expanded tensor.
void skip_expands(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
