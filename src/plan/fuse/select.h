#pragma once

#include "graph/remarks.h"
#include "plan/backend.h"
#include "plan/ir/plan.h"
#include "plan/options.h"

namespace qfuse::plan {

/// Where some layers could also run in a further fused form, has the back end price all forms, in
/// one call for each kind of fusion, and keeps the cheapest. Either way a remark gives the prices.
/// Buffers are renumbered, and layers may change places.
void fuse(Plan& plan, Backend& backend, const Options& options, graph::Remarks& remarks);

}  // namespace qfuse::plan
