#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "plan/ir/stage.h"

namespace qfuse::plan {

/// For each tap along one axis of a new kernel, the old tap that has its weights, or none for zero.
using TapSources = std::vector<std::optional<std::int64_t>>;

/// `conv` over another window, whose kernel has as many taps as `sources` along each axis.
Convolution with_taps(const Convolution& conv, const Window& window,
                      const std::array<TapSources, 3>& sources);

}  // namespace qfuse::plan
