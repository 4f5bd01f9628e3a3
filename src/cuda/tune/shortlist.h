#pragma once

#include "cuda/families/families.h"
#include "qfuse/options.h"

namespace qfuse::cuda {

/// The candidates to time, the most promising first. The layers that have them take about
/// `share` of their network's time.
Tactics shortlist(const Candidates& candidates, const Target& target, Effort effort,
                  double share = 1);

}  // namespace qfuse::cuda
