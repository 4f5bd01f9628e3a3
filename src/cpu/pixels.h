#pragma once

#include <cstdint>

#include "plan/ir/stage.h"

// A layer's output is a matrix with one row for each pixel, in N, D, H, W order.

namespace qfuse::cpu {

/// The first row and channel of a tile.
struct Corner {
  std::int64_t pixel;
  std::int64_t channel;
};

/// Walks over the rows of a tensor of spatial extent `size`.
struct Pixel {
  Pixel(std::int64_t index, const plan::Spatial& size)
      : size(size),
        sample(index / plan::volume(size)),
        at{index / (size[2] * size[1]) % size[0], index / size[2] % size[1], index % size[2]} {}

  void advance() {
    if (++at[2] < size[2]) return;
    at[2] = 0;
    if (++at[1] < size[1]) return;
    at[1] = 0;
    if (++at[0] < size[0]) return;
    at[0] = 0;
    ++sample;
  }

  plan::Spatial size;
  std::int64_t sample;
  plan::Spatial at;
};

/// Where tap 0 of an output reads, which may be in the padding.
inline plan::Spatial window_origin(const plan::Window& window, const plan::Spatial& output) {
  const auto along = [&](int axis) {
    return output[axis] * window.stride[axis] - window.pad_before[axis];
  };
  return {along(0), along(1), along(2)};
}

}  // namespace qfuse::cpu
