#pragma once

#include <set>

#include "graph/graph.h"
#include "quantize/placement.h"

namespace qfuse::quantizer {

/// A rough time in microseconds for the graph with the nodes `in_float` in FP16, on a large GPU
/// with a full batch. It only has to say what floating point costs where. The graph has shapes for
/// `batch` samples.
double estimate_time(const graph::Graph& graph, std::int64_t batch, const Placement& placement,
                     const std::set<graph::NodeId>& in_float);

}  // namespace qfuse::quantizer
