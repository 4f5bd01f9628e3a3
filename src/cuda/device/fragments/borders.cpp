#include "cuda/device/fragments/borders.h"

#include <algorithm>
#include <numeric>

#include "core/math.h"

namespace qfuse::cuda {
namespace {

plan::Spatial unflatten(std::int64_t index, const plan::Spatial& size) {
  return {index / (size[1] * size[2]), index / size[2] % size[1], index % size[2]};
}

bool tap_is_inside(const plan::Window& window, const Borders& borders,
                   const plan::Spatial& border_class, const plan::Spatial& tap) {
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::int64_t past_inner = border_class[axis] - borders.inner_begin[axis];
    if (past_inner == 0) continue;
    const std::int64_t output =
        past_inner < 0 ? border_class[axis] : borders.inner_end[axis] + past_inner - 1;
    const std::int64_t input =
        output * window.stride[axis] - window.pad_before[axis] + tap[axis] * window.dilation[axis];
    if (input < 0 || input >= window.input[axis]) return false;
  }
  return true;
}

}  // namespace

Borders::Borders(const plan::Window& window) {
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::int64_t outputs = window.output[axis];
    const std::int64_t reach = (window.kernel[axis] - 1) * window.dilation[axis];
    const std::int64_t starts =
        std::max<std::int64_t>(0, window.input[axis] + window.pad_before[axis] - reach);
    inner_begin[axis] = std::min(ceil_div(window.pad_before[axis], window.stride[axis]), outputs);
    inner_end[axis] = std::clamp(ceil_div(starts, window.stride[axis]), inner_begin[axis], outputs);
    classes[axis] = inner_begin[axis] + 1 + outputs - inner_end[axis];
  }
}

std::vector<bool> taps_inside(const plan::Window& window) {
  const Borders borders(window);
  std::vector<bool> inside;
  for (std::int64_t index = 0; index < plan::volume(borders.classes); ++index)
    for (std::int64_t tap = 0; tap < plan::volume(window.kernel); ++tap)
      inside.push_back(tap_is_inside(window, borders, unflatten(index, borders.classes),
                                     unflatten(tap, window.kernel)));
  return inside;
}

std::vector<std::int32_t> zero_point_corrections(const plan::Convolution& conv,
                                                 const plan::Window& window,
                                                 std::int64_t padded_filters) {
  const Borders borders(window);
  const std::int64_t taps = plan::volume(window.kernel);
  const std::int64_t channels = conv.channels_per_group();
  std::vector<std::int32_t> corrections(plan::volume(borders.classes) * padded_filters);
  std::vector<std::int32_t> of_tap(conv.filters());
  for (std::int64_t tap = 0; tap < taps; ++tap) {
    for (std::int64_t filter = 0; filter < conv.filters(); ++filter) {
      const auto weights =
          conv.weights.values<std::int8_t>().subspan((filter * taps + tap) * channels, channels);
      of_tap[filter] = -conv.input_zero_point * std::accumulate(weights.begin(), weights.end(), 0);
    }
    for (std::int64_t index = 0; index < plan::volume(borders.classes); ++index) {
      if (!tap_is_inside(window, borders, unflatten(index, borders.classes),
                         unflatten(tap, window.kernel)))
        continue;
      for (std::int64_t filter = 0; filter < conv.filters(); ++filter)
        corrections[index * padded_filters + filter] += of_tap[filter];
    }
  }
  return corrections;
}

}  // namespace qfuse::cuda
