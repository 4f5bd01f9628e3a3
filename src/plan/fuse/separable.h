#pragma once

#include <vector>

#include "plan/fuse/match.h"

namespace qfuse::plan {

constexpr std::string_view kSeparableKind = "separable";

/// A depthwise convolution and the 1x1 convolution after it can be one layer.
std::vector<Match> separable_matches(const Survey& survey);

/// The one that starts at this layer. Its forms are the layers apart, and fused.
std::optional<Match> separable_match(const Survey& survey, std::size_t position);

}  // namespace qfuse::plan
