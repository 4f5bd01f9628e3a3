#include "cuda/device/hopper/input_maps.h"

#include <algorithm>
#include <array>
#include <cstdlib>

#include "core/elements.h"
#include "core/math.h"

namespace qfuse::cuda {
namespace {

/// A pixel that ends within a sector is slower to copy. Codes may run on into their padding, since
/// zero weights cancel whatever it holds.
std::int64_t copied_channels(const plan::View& input) {
  const std::int64_t channels = input.extent.channels;
  return is_integer_code(input.type) ? std::min(channels + input.padding, round_up(channels, 32))
                                     : channels;
}

/// Channels, then the spatial axes from the width back to `first_axis`, then samples.
InputMap pixel_grid(const plan::View& input, std::int64_t samples, int first_axis) {
  InputMap map{.extents = {copied_channels(input)},
               .byte_strides = {input.pixel_pitch() * size_of(input.type)}};
  for (int axis = 2; axis >= first_axis; --axis) {
    map.extents.push_back(input.extent.spatial[axis]);
    map.byte_strides.push_back(map.byte_strides.back() * map.extents.back());
  }
  map.extents.push_back(samples);
  return map;
}

/// Ends just after the last output's first tap.
InputMap::Walk walk_along(const plan::Window& window, int axis) {
  const std::int64_t end =
      (window.output[axis] - 1) * window.stride[axis] - window.pad_before[axis] + 1;
  return {-window.pad_before[axis], end - window.input[axis], window.stride[axis]};
}

}  // namespace

InputMap matrix_map(const plan::View& input, std::int64_t samples, std::int64_t channels,
                    std::int64_t rows) {
  InputMap map = pixel_grid(input, samples * plan::volume(input.extent.spatial), 3);
  map.box = {channels, rows};
  return map;
}

InputMap box_map(const plan::View& input, std::int64_t samples, std::int64_t channels,
                 std::int64_t height, std::int64_t width) {
  InputMap map = pixel_grid(input, samples, 0);
  map.box = {channels, width, height, 1, 1};
  return map;
}

InputMap im2col_map(const plan::View& input, std::int64_t samples, std::int64_t channels,
                    std::int64_t pixels, const plan::Window& window) {
  const int first_axis = has_depth(window) ? 0 : 1;
  InputMap map = pixel_grid(input, samples, first_axis);
  map.box = {channels, pixels};
  for (int axis = 2; axis >= first_axis; --axis) map.walk.push_back(walk_along(window, axis));
  return map;
}

bool has_depth(const plan::Window& window) {
  return window.input[0] > 1 || window.pad_before[0] + window.pad_after[0] > 0;
}

bool runs_only_through_depth(const plan::Window& window) {
  return std::ranges::all_of(std::array{1, 2}, [&](int axis) {
    return window.kernel[axis] == 1 && window.stride[axis] == 1 && window.pad_before[axis] == 0 &&
           window.output[axis] == window.input[axis];
  });
}

Verdict im2col_applies(const plan::Window& window) {
  const std::int64_t limit = has_depth(window) ? 15 : 127;
  for (int axis = 0; axis < 3; ++axis) {
    const InputMap::Walk walk = walk_along(window, axis);
    const std::int64_t overhang = std::max(-walk.lower, std::abs(walk.upper));
    const std::int64_t reach = (window.kernel[axis] - 1) * window.dilation[axis];
    if (walk.step > 8)
      return Verdict::no("needs strides of at most 8; got {}", walk.step)
          .unless("use a smaller stride, or regroup patches as channels with SpaceToDepth");
    if (overhang > limit || reach > 2 * limit)
      return Verdict::no("needs a window that reaches at most {} pixels from its centre; got {}",
                         limit, std::max(overhang, reach / 2))
          .unless("use a smaller kernel, dilation or padding");
  }
  return Verdict::yes();
}

}  // namespace qfuse::cuda
