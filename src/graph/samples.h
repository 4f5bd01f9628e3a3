#pragma once

#include "graph/bind.h"

namespace qfuse::graph {

/// Whether the graph does the same to each sample, under these shapes and with any other number of
/// samples. That number is the first extent of every input and output.
bool treats_samples_alike(const Graph& graph, const InputShapes& shapes);

}  // namespace qfuse::graph
