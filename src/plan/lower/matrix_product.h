#pragma once

#include "graph/graph.h"
#include "plan/lower/placer.h"

namespace qfuse::plan {

/// A MatMul whose second input is no constant matrix.
void lower_matrix_product(const graph::Graph& graph, graph::NodeId node, Drafts& drafts,
                          Placer& placer);

}  // namespace qfuse::plan
