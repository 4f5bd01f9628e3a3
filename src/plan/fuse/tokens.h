#pragma once

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// Offers to let a product store its rows in the order that a Gather gives them, and apply the
/// LayerNormalization that follows. In a fused form, the Gather is a Resampling of the channels.
std::vector<Match> token_matches(const Survey& survey);

}  // namespace qfuse::plan
