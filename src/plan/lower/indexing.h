#pragma once

#include "graph/graph.h"
#include "plan/lower/placer.h"

namespace qfuse::plan {

void lower_gather(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer);

/// One layer, or if the batch repeats or the rank is above 5, one for each axis that repeats.
void lower_tile(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer);

}  // namespace qfuse::plan
