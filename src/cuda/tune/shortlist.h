#pragma once

#include "cuda/families/families.h"
#include "qfuse/options.h"

namespace qfuse::cuda {

/// The candidates to time, the most promising first. `repeats` layers have the same ones.
Tactics shortlist(const Candidates& candidates, Effort effort = Effort::exhaustive,
                  int repeats = 1);

}  // namespace qfuse::cuda
