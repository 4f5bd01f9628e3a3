#pragma once

#include "graph/graph.h"

namespace qfuse::passes {

/// Replaces each Quantize of constants by its codes, and lets the float weights go. The Dequantize
/// stays and absorbs it. Needs no shapes, so it can run before a graph is stored.
void quantize_weights(graph::Graph& graph);

}  // namespace qfuse::passes
