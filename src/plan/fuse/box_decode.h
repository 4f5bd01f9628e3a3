#pragma once

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// Offers one layer for adjacent elementwise layers on coordinates, together with the expectation
/// over bins that a detector takes before them.
std::vector<Match> box_decode_matches(const Survey& survey);

}  // namespace qfuse::plan
