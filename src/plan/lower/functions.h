#pragma once

#include <vector>

#include "graph/graph.h"
#include "plan/lower/epilogue_builder.h"

namespace qfuse::plan {

/// A Math, Combine, Where or Cast node, as steps. `sides` has a formula for each of its inputs.
Formula apply_function(const graph::Graph& graph, graph::NodeId node,
                       const std::vector<Formula>& sides, EpilogueBuilder& epilogue);

}  // namespace qfuse::plan
