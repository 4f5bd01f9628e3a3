#pragma once

#include "cuda/tactic.h"

namespace qfuse::cuda {

/// Sorts some of a layer's tactics by their estimates, as timings on a Hopper GPU correct those for
/// each setting. bench/fit_tactics.py fits the corrections.
void sort_by_fitted_times(Tactics& tactics);

}  // namespace qfuse::cuda
