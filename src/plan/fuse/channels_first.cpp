#include "plan/fuse/channels_first.h"

#include <algorithm>

namespace qfuse::plan {

bool stays_channels_first(const Layer& layer) {
  return std::get<Convolution>(layer.operation).channels_per_group() == 1 &&
         std::ranges::any_of(layer.outputs,
                             [](const View& output) { return output.stride.spatial[2] == 1; });
}

}  // namespace qfuse::plan
