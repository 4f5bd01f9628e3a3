#pragma once

#include <map>
#include <set>
#include <vector>

#include "graph/graph.h"
#include "qfuse/quantize.h"
#include "quantize/cache.h"
#include "quantize/runner.h"
#include "quantize/statistics.h"
#include "quantize/weights/compensation.h"

namespace qfuse::quantizer {

using StatisticsByValue = std::map<graph::ValueId, Statistics>;

/// One run over the data. A value that is not always finite is an Error.
StatisticsByValue gather_statistics(const graph::Graph& graph,
                                    const std::map<graph::ValueId, ChannelAxis>& axes,
                                    const Dataset& data, const Machine& machine);

/// What such an earlier run has shown about the range of a value.
struct RangeHint {
  std::vector<bool> is_outlier;  ///< By batch.
  double lowest = 0;             ///< As for encoding_for().
  double range = 0;              ///< If above 0, it needs no histogram.
};
using RangeHints = std::map<graph::ValueId, RangeHint>;

struct Calibration {
  Ranges ranges;
  /// By layer: the mean of each channel of its input.
  std::map<graph::NodeId, std::vector<double>> means;
  std::map<graph::NodeId, PatchCovariance> patches;
};

/// One run over the data, which chooses the ranges of `values` and studies the inputs of `layers`.
/// A value that is not always finite gets no range.
Calibration calibrate(const graph::Graph& graph, const std::set<graph::ValueId>& values,
                      const RangeHints& hints, const std::vector<graph::NodeId>& layers,
                      const Dataset& data, const Machine& machine, const QuantizeOptions& options);

}  // namespace qfuse::quantizer
