#pragma once

#include "graph/graph.h"
#include "plan/ir/plan.h"

namespace qfuse::plan {

/// Whether a plan of `imported` is also right for every other value of Plan::batch.
bool runs_any_batch(const Plan& plan, const graph::Graph& imported);

}  // namespace qfuse::plan
