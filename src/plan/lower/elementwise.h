#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"
#include "plan/lower/placer.h"
#include "plan/options.h"

namespace qfuse::plan {

/// Whether it is elementwise, and all of its inputs broadcast to the result.
inline bool has_several_sides(const graph::Op& op) {
  return graph::is_binary(op) || graph::is<graph::Combine, graph::Where>(op);
}

/// Puts an elementwise node in the epilogue of the last layer that computes one of its inputs.
/// Where it cannot go, it leaves a remark and starts a Pointwise layer, which later nodes can join.
void lower_elementwise(const graph::Graph& graph, graph::NodeId node, Drafts& drafts,
                       Placer& placer, const Options& options, graph::Remarks& remarks);

/// x + factor * constant, for a constant that broadcasts to `shape`, the shape of x.
Formula add_constant(const graph::Graph& graph, Drafts& drafts, Placer& placer, Draft& draft,
                     const Formula& x, const Shape& shape, graph::ValueId constant, double factor);

}  // namespace qfuse::plan
