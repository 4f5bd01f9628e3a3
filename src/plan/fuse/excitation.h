#pragma once

#include <vector>

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// Two matrix products whose result is spread over the pixels of a tensor can be one
/// layer with the global average before them, with the Pointwise layer after them, or with both.
std::vector<Match> excitation_matches(const Survey& survey);

}  // namespace qfuse::plan
