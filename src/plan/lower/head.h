#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"
#include "graph/window.h"
#include "plan/ir/stage.h"
#include "plan/lower/parameters.h"
#include "plan/lower/weight_cache.h"

namespace qfuse::plan {

/// A node that cannot join an epilogue, as the start of a layer.
struct Head {
  Operation operation;
  graph::ValueId input;  ///< The codes before a Dequantize, if the operation works on those.
  Axes input_frame;
  Axes output_frame;
  ScaleAndBias from_source;    ///< Turns the epilogue's Source into the node's result.
  bool is_transposed = false;  ///< See Draft::is_transposed.
};

/// A node with weights: on codes if it can be, else on `float_type` with a remark to `why_float`.
/// A Gemm's transposed A and its addend C are left to the caller.
Head convolution_head(const graph::Graph& graph, graph::NodeId node, DType float_type, bool tf32,
                      graph::Remarks& why_float, WeightCache* cache);

/// A product that weighs the bins of a Softmax by multiples of their index, as in a detector's
/// boxes, becomes one reduction of the Softmax's input. Any other head is returned as it is.
Head with_softmax_inside(const graph::Graph& graph, Head product);

/// Any pool, or a ReduceMean.
Head pooling_head(const graph::Graph& graph, graph::NodeId node);

/// In three dimensions.
Window lower_window(const graph::Window& axes);

}  // namespace qfuse::plan
