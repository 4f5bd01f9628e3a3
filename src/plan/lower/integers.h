#pragma once

#include "graph/graph.h"
#include "plan/ir/plan.h"
#include "plan/lower/placer.h"

// The FP32 of epilogues cannot hold every i32 or i64, so those have an operation of their own.

namespace qfuse::plan {

/// Whether it is the result of an ArgMax, ArgMin or TopK, and so small enough for FP32.
bool holds_indices(const graph::Graph& graph, graph::ValueId value);

/// Opens an Integers layer if the node is arithmetic on i32 or i64, or may divide an integer by
/// zero, and says whether it did.
bool lower_integers(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer);

/// Leaves the back ends no booleans, which are u8 to them, and no copies of long integers by way of
/// floats.
void settle_integer_types(Plan& plan);

}  // namespace qfuse::plan
