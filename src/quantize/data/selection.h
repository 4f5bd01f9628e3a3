#pragma once

#include "qfuse/quantize.h"
#include "quantize/data/dataset.h"

namespace qfuse::quantizer {

struct Selection {
  std::int64_t samples = 0;  ///< All that the data had.
  Dataset calibration;
  Dataset held_out;  ///< Empty if there is only one sample.
  Dataset both;
};

/// Reads the data once, and keeps a bounded part of it, without repeats, blanks and outliers. The
/// content of the samples decides which are kept and which are held out, so their order does not
/// matter. Throws Error for a NaN or an infinity.
Selection select_samples(const graph::Graph& graph, const CalibrationData& data,
                         const QuantizeOptions& options);

}  // namespace qfuse::quantizer
