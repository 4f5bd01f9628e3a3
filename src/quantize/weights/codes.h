#pragma once

#include <cstdint>
#include <span>

#include "graph/graph.h"
#include "quantize/encoding.h"
#include "quantize/weights/compensation.h"

namespace qfuse::quantizer {

/// Makes constants of the float weights, biases and bounds that nodes compute from constants.
void fold_float_parameters(graph::Graph& graph);

struct WeightCodes {
  Tensor codes;   ///< INT8 or FP8, with the zero point 0.
  Tensor scales;  ///< One for each index of the axis.
  std::int64_t axis = 0;
};

/// The axis of the weights that gets a scale for each index.
std::int64_t filter_axis(const graph::Graph& graph, graph::NodeId layer);

struct WeightUser {
  graph::NodeId layer;
  Encoding input;
};

/// The weights that `users` share, with a scale for each filter. With `patches`, which are those of
/// the only user, rounding errors offset each other.
WeightCodes encode_weights(const graph::Graph& graph, std::span<const WeightUser> users,
                           const PatchCovariance* patches);

/// What to add to each filter's result, so that the rounding of the weights leaves its mean as it
/// was. `means` are those of the input's channels.
std::vector<double> rounding_correction(const graph::Graph& graph, graph::NodeId layer,
                                        const WeightCodes& weights, std::span<const double> means);

}  // namespace qfuse::quantizer
