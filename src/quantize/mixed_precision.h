#pragma once

#include <functional>
#include <set>
#include <vector>

#include "qfuse/quantize.h"
#include "quantize/bias_correction.h"
#include "quantize/placement.h"
#include "quantize/validation.h"

namespace qfuse::quantizer {

/// QuantizeOptions::metric, for a graph and the shapes of its inputs.
using Metric = std::function<double(const graph::Graph&, const graph::InputShapes&)>;

/// A scheme, and how good it is.
struct Trial {
  Scheme scheme;
  Validation validation;
  std::optional<double> loss;
};

struct Mixed {
  Trial trial;
  std::vector<KeptLayer> kept;
  /// Empty if the trial meets the budget. Otherwise by how much it misses, for people.
  std::string shortfall;
};

struct MixingProblem {
  const graph::Graph& graph;
  const Placement& placement;
  Scheme scheme;                     ///< Its sites are ignored.
  std::set<graph::NodeId> in_float;  ///< The nodes that are to read floats in any case.
  const Dataset& calibration;
  const Dataset& held_out;
  const Machine& machine;
  const QuantizeOptions& options;
  Metric metric;
};

/// Corrects the biases, and returns layers to floating point, one at a time, until the model meets
/// its budget or half of its layers are there.
Mixed mix_precisions(const MixingProblem& problem);

}  // namespace qfuse::quantizer
