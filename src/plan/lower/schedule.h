#pragma once

#include <vector>

#include "graph/graph.h"

namespace qfuse::plan {

/// The nodes that the outputs need, each after those that it reads from.
///
/// An Add joins the layer of whichever side is computed last, and the other side waits in memory.
/// So the side that is cheaper to store comes first: the smaller, else the one that arrives as
/// codes, else the shorter branch.
std::vector<graph::NodeId> schedule(const graph::Graph& graph);

}  // namespace qfuse::plan
