#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Tensor cores take int8 weights, but a code less its zero point can need nine bits. A product
/// without groups then reads its input twice, side by side, against two halves of each weight. The
/// sum of codes is the same. Run after the passes that move Q/DQ.
void halve_wide_weights(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
