#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// A convolution or an elementwise layer, and the small 1x1 convolutions after it, can be one
/// layer: a chain. Each of those links reads the chain's input or a whole output of an earlier
/// stage, and takes its operands from memory.
std::vector<Match> chain_matches(const Survey& survey);

/// The elementwise layer at `position` and its only reader, apart and then as a chain.
std::optional<Match> prologue_match(const Survey& survey, std::size_t position);

}  // namespace qfuse::plan
