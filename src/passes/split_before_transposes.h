#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Where a Transpose brings an axis to the front only for that to be taken apart, as with the
/// queries, keys and values of attention, each part is transposed by itself. The batch then stays
/// the first axis.
void split_before_transposes(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
