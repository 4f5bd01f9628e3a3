#pragma once

#include "expand/builder.h"
#include "graph/window.h"

// Sliding windows as gathers. A table is taps x pixels. It holds the number of a pixel in a
// channel, or the channel's size where a tap meets none.

namespace qfuse::expand {

/// For each tap and each of the window's outputs, the pixel of its input.
Term targets_of_taps(Builder& builder, const graph::Window& window);

/// For each tap and each pixel of the window's input, the output whose tap lies there.
Term sources_of_taps(Builder& builder, const graph::Window& window);

/// From x [N, C, spatial...] to [N, C, taps, pixels], with zeros where the table has no pixel.
Term gather_patches(const Term& x, const Term& table);

}  // namespace qfuse::expand
