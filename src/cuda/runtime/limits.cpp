#include "cuda/runtime/limits.h"

#include <string_view>

#include "core/error.h"
#include "core/math.h"
#include "plan/ir/walk.h"

namespace qfuse::cuda {

void require_countable(const plan::Layer& layer, std::int64_t samples) {
  const auto require = [&](std::int64_t count, std::string_view what, std::string_view remedy) {
    constexpr std::int64_t kMost = std::int64_t{1} << 30;  // Leaves room for padded tiles.
    if (count > kMost)
      fail("layer '{}' has {} {}, but the GPU kernels take at most {}\n  help: {}", layer.name,
           count, what, kMost, remedy);
  };
  plan::for_each_view(layer, [&](const plan::View& view) {
    const std::int64_t pixels = plan::volume(view.extent.spatial);
    require(pixels, "pixels in a sample", "cut the input into tiles, or use --device cpu");
    require(samples * pixels, "pixels in a batch", "run a smaller batch");
    require(view.extent.channels, "channels", "flatten the tensor later, or use --device cpu");
  });

  const auto* reduction = layer.as<plan::Reduction>();
  if (reduction == nullptr) return;
  plan::Axes runs = layer.input().extent;
  runs.channels = ceil_div(runs.channels, 4);
  std::int64_t in_row = 1;
  for (plan::Axis axis = plan::kChannelAxis; axis < plan::kAxisCount; ++axis)
    if (reduction->axes[axis]) in_row *= along(runs, axis);
  require(in_row, "runs of four channels in a row", "reduce one axis at a time");
}

}  // namespace qfuse::cuda
