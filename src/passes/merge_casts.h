#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Makes a Cast to halves after a Dequantize, or from halves before a Quantize, a part of that
/// node. Converters to FP16 put these around each Q/DQ pair, where they would hide the codes.
/// Run before rearrange_weight_codes.
void merge_casts(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
