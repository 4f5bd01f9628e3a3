#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "graph/movement.h"

// Where the elements of a Pad or a Resize come from. The interpreter works this out by itself, so
// that `check` finds a fault here.

namespace qfuse::plan {

/// The index of the input that index `i` of the result holds, or nothing for pad_value().
std::optional<std::int64_t> pad_source(graph::Pad::Mode mode, const graph::PadAxis& axis,
                                       std::int64_t i);

struct ResizeTap {
  std::int64_t index;  ///< Inside the input.
  double weight;
};

/// Index `i` of the result is the sum over these: one for Mode::nearest, and at most two for
/// Mode::linear without antialiasing. None means graph::Resize::extrapolation. The axes are
/// independent.
std::vector<ResizeTap> resize_taps(const graph::Resize& op, const graph::ResizeAxis& axis,
                                   std::int64_t i);

}  // namespace qfuse::plan
