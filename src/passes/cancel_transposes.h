#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Lets each region of connected elementwise nodes work on transposed values, if the Transposes
/// around it then cancel or get out of the way of fusion. A channels-last graph keeps only those at
/// its inputs and outputs. Run after merge_transposes, and before passes that move Q/DQ.
void cancel_transposes(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
