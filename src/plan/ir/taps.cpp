#include "plan/ir/taps.h"

#include <algorithm>

namespace qfuse::plan {

Convolution with_taps(const Convolution& conv, const Window& window,
                      const std::array<TapSources, 3>& sources) {
  Convolution result = conv;
  result.window = window;
  const auto [depth, height, width] = window.kernel;
  result.weights = Tensor(conv.weights.type(),
                          {conv.filters(), depth, height, width, conv.channels_per_group()});

  const Spatial& old = conv.window.kernel;
  const std::int64_t tap_bytes = conv.channels_per_group() * size_of(conv.weights.type());
  const std::byte* from = conv.weights.bytes().data();
  std::byte* to = result.weights.bytes().data();
  for (std::int64_t filter = 0; filter < conv.filters(); ++filter) {
    const auto zero = static_cast<std::byte>(
        conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[filter]);
    for (const auto& z : sources[0])
      for (const auto& y : sources[1])
        for (const auto& x : sources[2])
          to = z && y && x ? std::copy_n(from + ((*z * old[1] + *y) * old[2] + *x) * tap_bytes,
                                         tap_bytes, to)
                           : std::fill_n(to, tap_bytes, zero);
    from += volume(old) * tap_bytes;
  }
  return result;
}

}  // namespace qfuse::plan
