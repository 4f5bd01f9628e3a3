#pragma once

#include "plan/ir/plan.h"

namespace qfuse::plan {

/// For the plan of a graph that treats all samples alike. Sets Plan::batch_is_dynamic if its layers
/// keep the samples apart, and marks the constants that then grow.
void free_batch(Plan& plan);

}  // namespace qfuse::plan
