#pragma once

#include <string_view>

#include "graph/graph.h"

namespace qfuse::graph {

/// Checks links, order, names, types and shapes, in linear time. A fault is a bug in qfuse: it
/// throws std::logic_error, which names `stage` as the culprit.
void verify(const Graph& graph, std::string_view stage);

}  // namespace qfuse::graph
