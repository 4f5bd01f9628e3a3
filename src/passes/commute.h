#pragma once

#include <optional>

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Whether the operator only picks and arranges elements of its first input, so that it can work
/// on codes.
bool selects_elements(const graph::Op& op);

/// Whether a Quantize or Dequantize gives the same result on either side of `selector`.
/// If not, it leaves a remark.
bool commutes(const graph::Graph& graph, graph::NodeId qdq, graph::NodeId selector,
              graph::Remarks& remarks);

/// What a Quantize or Dequantize with one scale makes of `x`.
Tensor converted(const graph::Graph& graph, graph::NodeId qdq, const Tensor& x);

/// The element that it fills in, if the node is a Pad with a constant.
std::optional<Tensor> fill_of(const graph::Graph& graph, graph::NodeId node);

}  // namespace qfuse::passes
