#pragma once

#include <map>

#include "graph/graph.h"
#include "quantize/rewriter.h"
#include "quantize/runner.h"

// How far a scheme moves values from those of the float graph, as relative L2 norms.

namespace qfuse::quantizer {

using Errors = std::map<graph::ValueId, double>;

/// Of the result of each layer that `scheme` quantizes, if nothing before it is quantized.
Errors errors_alone(const graph::Graph& graph, Scheme scheme, const Dataset& data,
                    const Machine& machine);

/// Of the result of each layer, in the quantized graph.
Errors accumulated_errors(const graph::Graph& graph, const Scheme& scheme, const Dataset& data,
                          const Machine& machine);

}  // namespace qfuse::quantizer
