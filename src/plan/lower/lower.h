#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"
#include "plan/ir/plan.h"
#include "plan/options.h"

namespace qfuse::plan {

/// Fuses the nodes of `optimized` into layers that every back end can run, and lays out their
/// tensors. Call fuse() next.
///
/// `optimized` is `imported` after bind_shapes() and passes::optimize(). The imported graph tells
/// whether other batch sizes work too, and which values `check` can compare.
Plan lower(const graph::Graph& optimized, const graph::Graph& imported, const Options& options,
           graph::Remarks& remarks);

}  // namespace qfuse::plan
