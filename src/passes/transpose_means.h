#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Turns the ReduceMean of a channels-last image into a Transpose and the channels-first mean that
/// back ends run. Run after fold_parameters and before merge_transposes.
void transpose_means(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
