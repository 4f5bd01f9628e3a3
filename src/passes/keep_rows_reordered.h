#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// A transformer with windows sorts its tokens into them before each attention, and back after it.
/// Norms, linear layers and residual sums do not mind the order of their rows, so the tokens can
/// stay sorted until the next block wants another order. That leaves one Gather for each block, and
/// none between a norm and its linear layer. It builds on the Gathers of merge_row_moves.
void keep_rows_reordered(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
