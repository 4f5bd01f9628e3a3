#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Moves an activation, or arithmetic with a constant, from the result of a Concat to its inputs.
/// There it joins the layers that compute them, and the Concat needs none of its own.
void move_elementwise_into_parts(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
