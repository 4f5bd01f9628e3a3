#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Makes one Gather of the Slices, Concats and Transposes that only put a tensor's rows in another
/// order, as the rolls and window partitions of a Swin transformer do. A row is a run along the
/// last axis.
void merge_row_moves(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
