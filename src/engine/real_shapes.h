#pragma once

#include <string>

#include "engine/builder.h"

// For outputs whose shapes depend on data. See expand::Sizes.

namespace qfuse::engine {

/// `sizes` is the list that a run has written.
Shape real_shape(const Built& built, const TensorInfo& output, const Tensor& sizes);

/// From all the arrays that a run has written, to the model's outputs under their real shapes.
graph::Tensors with_real_shapes(const Built& built, graph::Tensors arrays);

}  // namespace qfuse::engine
