#pragma once

#include <vector>

#include "graph/graph.h"

namespace qfuse::quantizer {

/// By value: a number that no element is below, whatever the inputs; often -infinity.
std::vector<double> lower_bounds(const graph::Graph& graph);

}  // namespace qfuse::quantizer
