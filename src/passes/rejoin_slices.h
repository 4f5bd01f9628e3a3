#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Where a Concat puts all the Slices of a tensor together again, in order, it reads that tensor
/// instead. Elementwise nodes between the two, such as a detection head's decode, then work on the
/// whole tensor, and a Where picks each part's result: one chain, which one layer can hold.
/// Run after merge_activations and before Q/DQ move.
void rejoin_slices(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
