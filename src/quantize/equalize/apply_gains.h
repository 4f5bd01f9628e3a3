#pragma once

#include <vector>

#include "quantize/copier.h"
#include "quantize/equalize/channels.h"

namespace qfuse::quantizer {

/// `graph` with each channel multiplied by gains[its number]. Weights and norms take the gains in
/// where they can, and a Mul does elsewhere. A value that has gains is renamed NAME_scaled.
Derived apply_gains(const graph::Graph& graph, const ChannelMap& map,
                    const std::vector<double>& gains);

}  // namespace qfuse::quantizer
