#pragma once

#include "graph/bind.h"

namespace qfuse::graph {

/// Whether there are inputs, and all have one first extent that could be the batch size.
bool share_first_extent(const InputShapes& shapes);

/// Binds such shapes with another first extent. Nothing if the model does not take that.
std::optional<Graph> at_batch(const Graph& graph, InputShapes shapes, std::int64_t batch);

/// Whether the graph does the same to each sample, under these shapes and with any other number of
/// samples. That number is the first extent of every input and output.
bool treats_samples_alike(const Graph& graph, const InputShapes& shapes);

}  // namespace qfuse::graph
