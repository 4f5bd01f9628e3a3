#pragma once

#include <string>
#include <vector>

#include "graph/graph.h"

namespace qfuse::passes {

/// Replaces the results of `targets`, which must not be run-time values, by constants. Nodes that
/// only they needed go too. A node that stays and reads from them absorbs them all.
void fold(graph::Graph& graph, const std::vector<graph::NodeId>& targets, std::string label);

}  // namespace qfuse::passes
