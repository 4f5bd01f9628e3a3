#pragma once

#include "graph/remarks.h"
#include "plan/backend.h"
#include "plan/ir/plan.h"
#include "plan/options.h"

namespace qfuse::plan {

/// Lets every pattern propose matches, has the back end price their forms, and keeps those that
/// save the most. Either way a remark gives the prices. Buffers are renumbered, and layers may
/// change places.
void fuse(Plan& plan, Pricer& backend, const Options& options, graph::Remarks& remarks);

}  // namespace qfuse::plan
