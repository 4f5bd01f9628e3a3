#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// The folding that is not optional, because no back end runs these nodes: it turns parameters,
/// shape arithmetic and whatever touches a build-time type into constants. Of weights that come
/// from a Dequantize it folds only the codes.
void fold_parameters(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
