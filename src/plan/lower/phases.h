#pragma once

#include <vector>

#include "plan/ir/stage.h"

namespace qfuse::plan {

/// Turns a layer that stands for the transpose of its Convolution into ordinary layers. The
/// result's pixels that lie a stride apart, a phase, meet the same taps: they are a convolution of
/// the input with stride 1. The phase of the first pixel comes first.
std::vector<Stage> phases_of(const Stage& transposed);

}  // namespace qfuse::plan
