#pragma once

#include "graph/graph.h"
#include "plan/lower/drafts.h"

namespace qfuse::plan {

/// A MatMul whose second input is no constant matrix.
void lower_matrix_product(const graph::Graph& graph, graph::NodeId node, Drafts& drafts);

}  // namespace qfuse::plan
