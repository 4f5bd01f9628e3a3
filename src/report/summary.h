#pragma once

#include <string>
#include <string_view>

#include "plan/ir/layer.h"

// The words in which every report describes a layer.

namespace qfuse::report {

/// Such as "convolution", "gemm", "separable", "max_pool" or "pointwise".
std::string_view kind_of(const plan::Layer& layer);

/// What it computes on: "int8", "fp8", "fp16", "bf16" or "fp32".
/// Where its products differ, all their precisions in order: "fp16+int8".
std::string precision_of(const plan::Layer& layer);
std::string_view precision_of(DType type);

bool adds_bias(const plan::Epilogue& epilogue);

/// The last: "relu", "clip", "leaky_relu", "sigmoid", "swish" and so on, or "none". A Relu that
/// the rounding to unsigned codes does for free is none.
std::string_view activation_of(const plan::Epilogue& epilogue);

/// Batch, channels and the spatial extents from the first that is not 1.
Shape shape_of(const plan::View& view);

/// "3x3/2 g32", "3x3 g32 + 1x1", or "-" for a layer without a window.
std::string describe_window(const plan::Layer& layer);

/// "4 of 8 phases", for a layer whose stages are phases.
std::string describe_phases(const plan::Layer& layer);

}  // namespace qfuse::report
