#pragma once

#include <vector>

#include "graph/graph.h"
#include "qfuse/options.h"

namespace qfuse::passes {

/// Puts Casts around the float32 convolutions and matrix products that are to run in halves: each
/// in the type of the last of `exceptions` with its exact name, else of the last that matches it,
/// else in `usual`. Those on codes stay, as do those whose weights FP16 cannot hold.
/// False, with nothing done, if no node differs from `usual`. Throws Error for an unfit entry.
bool set_precisions(graph::Graph& graph, DType usual,
                    const std::vector<LayerPrecision>& exceptions);

}  // namespace qfuse::passes
