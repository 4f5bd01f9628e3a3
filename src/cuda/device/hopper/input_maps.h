#pragma once

#include <cstdint>

#include "cuda/tactic.h"

// The copy engine's three ways to read a channels-last input. A copy brings `channels` of each
// pixel.

namespace qfuse::cuda {

/// `rows` consecutive pixels.
InputMap matrix_map(const plan::View& input, std::int64_t samples, std::int64_t channels,
                    std::int64_t rows);

/// A rectangle of one plane.
InputMap box_map(const plan::View& input, std::int64_t samples, std::int64_t channels,
                 std::int64_t height, std::int64_t width);

/// `pixels` pixels of a walk over the positions of the window's first tap.
InputMap im2col_map(const plan::View& input, std::int64_t samples, std::int64_t channels,
                    std::int64_t pixels, const plan::Window& window);

/// Whether im2col_map has a depth axis for this window.
bool has_depth(const plan::Window& window);

/// Whether each output pixel reads only the input pixels at its own height and width.
bool runs_only_through_depth(const plan::Window& window);

/// Whether the window's padding, reach and stride fit the fields of an im2col map.
Verdict im2col_applies(const plan::Window& window);

}  // namespace qfuse::cuda
