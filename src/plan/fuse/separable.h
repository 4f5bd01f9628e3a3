#pragma once

#include <vector>

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// A depthwise convolution and the 1x1 convolution after it can be one layer.
std::vector<Match> separable_matches(const Survey& survey);

}  // namespace qfuse::plan
