#pragma once

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// Offers max-pools that keep the size, and read one tensor or one another, as one layer.
std::vector<Match> pyramid_matches(const Survey& survey);

}  // namespace qfuse::plan
