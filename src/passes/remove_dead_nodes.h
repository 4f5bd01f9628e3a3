#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Removes the nodes that no output needs.
void remove_dead_nodes(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
