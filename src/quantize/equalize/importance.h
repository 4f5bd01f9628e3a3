#pragma once

#include <map>
#include <vector>

#include "quantize/calibration.h"
#include "quantize/equalize/channels.h"

namespace qfuse::quantizer {

/// For each value with statistics, by channel: the squared error that an error of 1 causes in the
/// results of the next layers. All are above 0.
std::map<graph::ValueId, std::vector<double>> channel_importance(
    const graph::Graph& graph, const ChannelMap& map, const StatisticsByValue& statistics);

}  // namespace qfuse::quantizer
