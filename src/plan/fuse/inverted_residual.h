#pragma once

#include <vector>

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// A 1x1 convolution, the depthwise convolution after it and the 1x1 convolution after that can be
/// one layer, and so can the first two.
std::vector<Match> inverted_residual_matches(const Survey& survey);

}  // namespace qfuse::plan
