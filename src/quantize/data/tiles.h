#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "qfuse/model.h"

// A 3D network is usually exported for one patch, and its data are whole scans.

namespace qfuse::quantizer {

/// For an input of rank 5, the axis of its channels: 1 or 4, whichever is declared shorter.
std::optional<std::size_t> volume_channel_axis(const graph::DeclaredShape& declared);

/// One sample as samples of the declared size, which cover it and overlap evenly.
std::vector<NamedTensors> cut_into_tiles(const graph::Graph& graph, const NamedTensors& sample);

}  // namespace qfuse::quantizer
