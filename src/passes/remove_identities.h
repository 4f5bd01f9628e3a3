#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Lets the readers of an Identity, or of a Cast that keeps the type, read its input. One that
/// names an output of the model stays. Run before fold_parameters, so that weights behind an
/// Identity keep their codes.
void remove_identities(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
