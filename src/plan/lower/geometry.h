#pragma once

#include "graph/graph.h"
#include "plan/lower/placer.h"

namespace qfuse::plan {

/// The operators whose input 1 holds coordinates.
inline bool reads_coordinates(const graph::Op& op) {
  return graph::is<graph::GridSample, graph::PoolRegions, graph::Suppress>(op);
}

void lower_geometry(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer);

void lower_fit_frame(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer);

}  // namespace qfuse::plan
