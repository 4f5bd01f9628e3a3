#pragma once

#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "graph/graph.h"

namespace qfuse::quantizer {

/// Finds the layers whose rounding harms the model's output most for their cost, with few runs.
/// Squared errors roughly add up, so it measures runs of neighbours together, and one of them alone
/// only once it could be the best.
class Sensitivity {
 public:
  /// The squared error of the output if only these layers are quantized.
  using Measure = std::function<double(const std::set<graph::NodeId>&)>;
  /// What it would cost to keep a layer in floating point; nothing if that is not on offer.
  using Cost = std::function<std::optional<double>(graph::NodeId)>;

  Sensitivity(const std::vector<graph::NodeId>& layers, Measure measure);

  /// Removes and returns the best layer among those whose squared error is above `least`.
  std::optional<graph::NodeId> take_best(const Cost& cost, double least);

 private:
  struct Layer {
    graph::NodeId node;
    std::size_t group = 0;
    std::optional<double> error;
  };

  Measure measure_;
  std::vector<Layer> layers_;
  std::vector<double> unexplained_;  ///< By group: its error, less that of its measured layers.
};

}  // namespace qfuse::quantizer
