#pragma once

#include "graph/graph.h"
#include "plan/lower/epilogue_builder.h"

namespace qfuse::plan {

/// The result of a node whose operator is graph::Unary.
Formula apply_activation(const graph::Graph& graph, graph::NodeId node, const Formula& x,
                         EpilogueBuilder& epilogue);

}  // namespace qfuse::plan
