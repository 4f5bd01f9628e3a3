#pragma once

#include <optional>

#include "graph/graph.h"
#include "graph/quantization.h"
#include "plan/ir/tensor_operations.h"
#include "plan/lower/epilogue_builder.h"

// What lowering reads from the constant inputs of nodes.

namespace qfuse::plan {

/// The elements of a value that does not depend on the model's inputs.
Tensor constant_value(const graph::Graph& graph, graph::ValueId value);

/// The same, as one number per element.
Channelwise constant_numbers(const graph::Graph& graph, graph::ValueId value);

/// The same, if they change at most from one channel to the next under a frame of `shape`.
std::optional<Channelwise> as_channelwise(const graph::Graph& graph, graph::ValueId constant,
                                          const Shape& shape, const Axes& frame);

/// graph::quantization_of(), without an axis where the parameters are the same all along it.
graph::Quantization simplest_quantization(const graph::Graph& graph, graph::NodeId node);

/// The cheapest form in which a layer can read a value.
struct Stored {
  graph::ValueId value;
  /// If set, `value` holds codes, and the reader dequantizes them with this one scale.
  std::optional<graph::Quantization> quantization;
};
Stored stored_form(const graph::Graph& graph, graph::ValueId value);
Decoding decoding_of(const Stored& stored);

struct ScaleAndBias {
  Channelwise scale{1};
  Channelwise bias{0};
};
ScaleAndBias batch_norm_of(const graph::Graph& graph, graph::NodeId node);

}  // namespace qfuse::plan
