#pragma once

#include "cuda/families/families.h"
#include "qfuse/options.h"

namespace qfuse::cuda {

/// The candidates to time, the most promising first. `repeats` layers have the same ones.
Tactics shortlist(const Candidates& candidates, const Target& target, Effort effort,
                  int repeats = 1);

}  // namespace qfuse::cuda
