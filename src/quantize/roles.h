#pragma once

#include <span>

#include "graph/graph.h"

// What a node does with the tensors that it reads, as far as that decides where codes can go.

namespace qfuse::quantizer {

/// A convolution or matrix product of a float tensor with constant float weights.
bool is_layer(const graph::Graph& graph, graph::NodeId node);

/// Whether it can join the layer that computes one of its inputs.
bool is_elementwise(const graph::Op& op);

/// Whether its result is its input under another shape or order of axes.
bool rearranges(const graph::Op& op);

/// Whether its result only says where parts of its inputs lie.
bool joins_or_cuts(const graph::Op& op);

/// Whether it only picks and arranges elements, so that the passes move a Q after it before it.
bool selects(const graph::Op& op);

/// A pool or an interpolation: it takes a layer, which can read codes.
bool is_pool(const graph::Graph& graph, graph::NodeId node);

/// GridSample, as it is imported.
bool samples_at_grid(const graph::Op& op);

/// Whether it is a constant factor or a Relu on the way to a product of two tensors. The kernel of
/// an attention applies those.
bool prepares_attention(const graph::Graph& graph, graph::NodeId node);

/// A float tensor that depends on the model's inputs. None comes after a size that depends on data:
/// codes would change which rows it has, so its error could not be measured.
bool is_activation(const graph::Graph& graph, graph::ValueId value);

}  // namespace qfuse::quantizer
