#pragma once

#include <vector>

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// A depthwise convolution can add up the codes that a global average would read. The buffers of
/// those sums are appended to `buffers`, the plan's.
std::vector<Match> pool_sum_matches(const Survey& survey, std::vector<Buffer>& buffers);

}  // namespace qfuse::plan
