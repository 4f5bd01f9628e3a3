#pragma once

#include "plan/fuse/match.h"

namespace qfuse::plan {

/// A convolution whose result is only the residual of another, as a ResNet's projection is.
std::vector<Match> shortcut_matches(const Survey& survey);

}  // namespace qfuse::plan
