#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Makes Conv and MatMul nodes on codes of each IntegerProduct. Their sums are floats, so one that
/// could exceed 2^24 is cut into several, which are added as i32. A result that is only cast to
/// float32 is computed as that. Run before simplify_operators.
void expand_integer_products(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
