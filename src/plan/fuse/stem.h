#pragma once

#include <vector>

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// A convolution can take in the conversion of a model input before it (of few channels, or if it
/// stays_channels_first), the max-pool after it, or both.
std::vector<Match> stem_matches(const Survey& survey);

}  // namespace qfuse::plan
