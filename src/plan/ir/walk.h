#pragma once

#include <concepts>
#include <cstdint>
#include <type_traits>

#include "plan/ir/layer.h"

namespace qfuse::plan {

/// Calls `use` with the input, the operands and the outputs of a Stage, const or not.
template <class AnyStage, class Use>
requires std::same_as<std::remove_const_t<AnyStage>, Stage>
void for_each_view(AnyStage& stage, Use use) {
  use(stage.input);
  for (auto& operand : stage.operands) use(operand);
  for (auto& output : stage.outputs) use(output);
}

/// Likewise, with what a layer reads from memory and stores.
template <class Use>
void for_each_view(const Layer& layer, Use use) {
  if (layer.stages.size() == 1) return for_each_view(layer.head(), use);
  use(layer.input());
  for (const View& operand : layer.operands()) use(operand);
  for (const View& output : layer.outputs()) use(output);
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
