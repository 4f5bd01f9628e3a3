#pragma once

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// Offers to merge the moments of a large normalization in the layer that applies them.
std::vector<Match> normalization_matches(const Survey& survey);

}  // namespace qfuse::plan
