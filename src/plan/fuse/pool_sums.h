#pragma once

#include <vector>

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// A depthwise convolution can add up the codes that a global average would read.
std::vector<Match> pool_sum_matches(const Survey& survey);

}  // namespace qfuse::plan
