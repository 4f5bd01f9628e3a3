#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Makes one Transpose of each run of them. It goes if it then does nothing, and becomes a Reshape
/// if it moves only axes of length one. Run after fold_constants.
void merge_transposes(graph::Graph& graph, graph::Remarks& remarks);

/// The same, for the run that ends in one Transpose.
void merge_transposes_up_to(graph::Graph& graph, graph::NodeId last);

}  // namespace qfuse::passes
