#pragma once

#include <array>

#include "plan/fuse/anchors.h"
#include "plan/fuse/box_decode.h"
#include "plan/fuse/chain.h"
#include "plan/fuse/excitation.h"
#include "plan/fuse/inverted_residual.h"
#include "plan/fuse/merged_phases.h"
#include "plan/fuse/normalization.h"
#include "plan/fuse/pool_sums.h"
#include "plan/fuse/pyramid.h"
#include "plan/fuse/separable.h"
#include "plan/fuse/shortcut.h"
#include "plan/fuse/statistics.h"
#include "plan/fuse/stem.h"
#include "plan/fuse/tokens.h"
#include "plan/fuse/window_prologue.h"

// The matches of all patterns in a list compete on price, so their order means nothing.

namespace qfuse::plan {

/// These go first, because the other patterns build on the layers that they make.
inline constexpr std::array<Pattern, 4> kEarlyPatterns{stem_matches, pyramid_matches,
                                                       pool_sum_matches, phase_matches};

inline constexpr std::array<Pattern, 10> kPatterns{
    excitation_matches,        separable_matches, statistics_matches, chain_matches,
    normalization_matches,     token_matches,     box_decode_matches, anchor_matches,
    inverted_residual_matches, shortcut_matches};

/// These build on the layers that the others make.
inline constexpr std::array<Pattern, 1> kLatePatterns{window_prologue_matches};

}  // namespace qfuse::plan
