#pragma once

#include "graph/graph.h"
#include "plan/lower/placer.h"

namespace qfuse::plan {

/// The operators that find their elements by indices, or give such indices.
inline bool works_by_index(const graph::Op& op) {
  return graph::is<graph::Gather, graph::GatherElements, graph::Tile, graph::CastPort,
                   graph::Scatter, graph::CumSum, graph::Positions>(op);
}

/// Opens the node's layer. A Tile that one view cannot show takes a layer for each axis.
void lower_indexing(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer);

}  // namespace qfuse::plan
