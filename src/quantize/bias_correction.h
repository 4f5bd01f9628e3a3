#pragma once

#include <map>
#include <vector>

#include "quantize/rewriter.h"
#include "quantize/runner.h"

namespace qfuse::quantizer {

/// Moves each quantized layer's bias so that its typical result is the float model's. It
/// goes layer after layer, so that each also makes up for what the earlier ones left.
class BiasCorrector {
 public:
  /// Measures the float model on a few of the samples. The graph and the machine must outlive it.
  BiasCorrector(const graph::Graph& graph, const std::vector<graph::NodeId>& layers,
                const Dataset& data, const Machine& machine);

  Scheme corrected(Scheme scheme) const;

 private:
  const graph::Graph& graph_;
  const Machine& machine_;
  Dataset data_;
  /// By layer and batch: the float model's results at a few pixels.
  std::map<graph::NodeId, std::vector<std::vector<float>>> exact_;
};

}  // namespace qfuse::quantizer
