#pragma once

#include "graph/graph.h"
#include "qfuse/quantize.h"
#include "quantize/mixed_precision.h"

namespace qfuse::quantizer {

/// qfuse::quantize(), for an imported graph. It fills in all of `result` but the model.
graph::Graph quantize_graph(graph::Graph graph, const QuantizeOptions& options,
                            const CalibrationData& data, const Metric& metric,
                            QuantizeResult& result);

}  // namespace qfuse::quantizer
