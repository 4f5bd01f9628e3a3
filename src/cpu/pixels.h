#pragma once

#include <algorithm>
#include <cstdint>

#include "core/math.h"
#include "plan/layer.h"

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

/// Some consecutive taps along one axis.
struct TapRange {
  std::int64_t first;
  std::int64_t count;

  bool contains(std::int64_t tap) const { return tap >= first && tap < first + count; }
};

/// The taps, of a window that starts at `origin`, that read from 0 up to `size`.
inline TapRange taps_within(const plan::Window& window, int axis, std::int64_t origin,
                            std::int64_t size) {
  const std::int64_t dilation = window.dilation[axis];
  const std::int64_t kernel = window.kernel[axis];
  const std::int64_t first = origin >= 0 ? 0 : ceil_div(-origin, dilation);
  const bool fits = origin + (kernel - 1) * dilation < size;
  const std::int64_t end = fits ? kernel : ceil_div(size - origin, dilation);
  return {first, std::max<std::int64_t>(end - first, 0)};
}

}  // namespace qfuse::cpu
