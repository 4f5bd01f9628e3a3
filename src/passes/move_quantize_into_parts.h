#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Whether it is a Concat, a Slice, a Pad or a Resize that picks the nearest element.
bool arranges_parts(const graph::Op& op);

/// The step of move_quantize_up for such a node: each Quantize of its result, and each pair that
/// changes the scale of its codes, goes to its inputs. A Concat or a Slice costs nothing, so it is
/// repeated for each of them.
void move_quantize_into_parts(graph::Graph& graph, graph::NodeId node, graph::Remarks& remarks);

}  // namespace qfuse::passes
