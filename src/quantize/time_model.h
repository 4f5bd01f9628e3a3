#pragma once

#include <set>

#include "graph/graph.h"
#include "quantize/placement.h"

namespace qfuse::quantizer {

/// A rough time in microseconds for the graph with these sites, on a large GPU with a full batch,
/// and with FP16 for what has no site. It only has to say what floating point costs where. The
/// graph has shapes for `batch` samples.
double estimate_time(const graph::Graph& graph, std::int64_t batch, const std::set<Site>& sites);

}  // namespace qfuse::quantizer
