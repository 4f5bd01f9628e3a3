#pragma once

#include <cstddef>
#include <vector>

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// A kernel holds the code of every branch's epilogue, and its arguments their constants.
constexpr std::size_t kMostBranches = 8;

/// One layer for convolutions of one input with the same window, groups, operand type and input
/// zero point, of which none reads another's output.
Layer in_parallel(const std::vector<Layer>& branches);

/// Convolutions that could be one such layer, by their places in the plan.
using Siblings = std::vector<std::size_t>;

/// Puts every convolution but phases in one set of siblings, many of them alone. Unless the fusion
/// is disabled, it also reorders the layers so that each set is adjacent: a layer that a later
/// sibling needs moves before the set, and one that needs an earlier sibling moves after it.
std::vector<Siblings> gather_siblings(Plan& plan, const Options& options);

/// Each set can be one layer, or with three or more, one layer and a convolution that stays apart.
/// Also says why convolutions of one tensor are in different sets.
std::vector<Match> parallel_matches(const Survey& survey, const std::vector<Siblings>& sets);

}  // namespace qfuse::plan
