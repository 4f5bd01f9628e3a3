#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// A convolution, an elementwise layer or a Chain, and the small 1x1 convolutions after it, can be
/// one Chain.
std::vector<Match> chain_matches(const Survey& survey);

/// The elementwise layer at `position` and its only reader, apart and then as a Chain.
std::optional<Match> prologue_match(const Survey& survey, std::size_t position);

/// The Chain of these layers, which stores all their outputs.
Layer in_chain(const std::vector<Layer>& layers);

}  // namespace qfuse::plan
