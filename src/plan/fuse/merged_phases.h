#pragma once

#include <vector>

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// The phases of a ConvTranspose that have one window can run side by side in one layer. So can
/// all that have one size, if zero taps widen their windows to the same. Needs the phases adjacent,
/// as lowering leaves them.
std::vector<Match> phase_matches(const Survey& survey);

}  // namespace qfuse::plan
