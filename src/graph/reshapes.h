#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

// Reshapes cost nothing, so questions about cost look through them.

namespace qfuse::graph {

/// What it is a reshape of, or itself.
ValueId before_reshapes(const Graph& graph, ValueId value);

/// Whether it is an output of the model, or a reshape makes one of it.
bool is_model_output(const Graph& graph, ValueId value);

/// Whether it is an input of the model, or a reshape of one.
bool is_model_input(const Graph& graph, ValueId value);

/// The nodes other than reshapes that read it, or a reshape of it.
std::vector<NodeId> readers_past_reshapes(const Graph& graph, ValueId value);

/// The inputs whose elements a reshape, a Concat or another node that only moves them passes on.
std::span<const ValueId> moved_inputs(const Node& node);

}  // namespace qfuse::graph
