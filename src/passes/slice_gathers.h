#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Where a Transpose only brings together what a Gather with one constant index then takes, as in a
/// channel shuffle, a Slice of the original tensor does the work of both.
void slice_gathers(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
