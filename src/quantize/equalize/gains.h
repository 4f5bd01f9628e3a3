#pragma once

#include <set>
#include <vector>

#include "quantize/calibration.h"
#include "quantize/equalize/channels.h"

namespace qfuse::quantizer {

struct Equalization {
  std::vector<double> gains;  ///< By the channel's number.
  RangeHints hints;           ///< For the values as they are with those gains.
};

/// The gains and ranges that promise the least error in the next layers' results, for the values
/// that have statistics. Three errors count: the rounding of the values, that of the weights which
/// take the gains out again, and what new samples lose beyond the range. The last is estimated from
/// how far each channel's largest batch exceeds the range that the other batches would have given.
Equalization choose_gains(const graph::Graph& graph, const ChannelMap& map,
                          const StatisticsByValue& statistics, std::int64_t samples,
                          const QuantizeOptions& options);

}  // namespace qfuse::quantizer
