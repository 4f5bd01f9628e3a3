#pragma once

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// Offers to gather the moments that a large normalization needs in the convolution before it.
std::vector<Match> statistics_matches(const Survey& survey);

}  // namespace qfuse::plan
