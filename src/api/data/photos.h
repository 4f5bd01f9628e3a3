#pragma once

#include "graph/graph.h"

namespace qfuse {

/// Throws Error if the input takes frames that no image file gives.
void require_photo_input(const graph::Graph& graph, graph::ValueId input);

}  // namespace qfuse
