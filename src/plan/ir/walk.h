#pragma once

#include <cstdint>

#include "plan/ir/view.h"

namespace qfuse::plan {

/// Calls `use` with the input, the operands and the outputs of a Layer, const or not.
template <class AnyLayer, class Use>
void for_each_view(AnyLayer& layer, Use use) {
  use(layer.input);
  for (auto& operand : layer.operands) use(operand);
  for (auto& output : layer.outputs) use(output);
}

/// How much of its buffer a view needs, from the buffer's start to its last pixel's padding.
inline std::int64_t bytes_reached(const View& view) {
  const Spatial& size = view.extent.spatial;
  const std::int64_t last = view.index(view.extent.batch - 1, view.extent.channels - 1,
                                       {size[0] - 1, size[1] - 1, size[2] - 1});
  return (last + 1 + view.padding) * size_of(view.type);
}

/// Calls `use` with the buffer index of each element of a view, in N, C, D, H, W order.
template <class Use>
void for_each_element(const View& view, Use use) {
  const Spatial& size = view.extent.spatial;
  for (std::int64_t sample = 0; sample < view.extent.batch; ++sample)
    for (std::int64_t channel = 0; channel < view.extent.channels; ++channel)
      for (std::int64_t z = 0; z < size[0]; ++z)
        for (std::int64_t y = 0; y < size[1]; ++y)
          for (std::int64_t x = 0; x < size[2]; ++x) use(view.index(sample, channel, {z, y, x}));
}

}  // namespace qfuse::plan
