#pragma once

#include "graph/graph.h"
#include "plan/lower/placer.h"

namespace qfuse::plan {

/// The operators whose results each depend on a whole row of the input.
inline bool works_on_rows(const graph::Op& op) {
  return graph::is<graph::Reduce, graph::ArgExtreme, graph::TopK, graph::Softmax, graph::Normalize>(
      op);
}

/// Opens the node's layer, after layers that shorten its rows if those are long.
void lower_rows(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer);

}  // namespace qfuse::plan
