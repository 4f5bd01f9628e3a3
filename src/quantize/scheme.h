#pragma once

#include <set>

#include "quantize/calibration.h"
#include "quantize/request.h"
#include "quantize/rewriter.h"

namespace qfuse::quantizer {

/// The encodings for calibration.ranges, the codes of the weights, and the corrections of their
/// rounding. A node whose input has no range is added to request.in_float, with a warning.
Scheme make_scheme(const graph::Graph& graph, Request& request, const Calibration& calibration,
                   const RangeHints& hints, const QuantizeOptions& options);

}  // namespace qfuse::quantizer
