#pragma once

#include <cstdint>

#include "plan/ir/layer.h"

namespace qfuse::cuda {

/// Kernels address elements in 64 bits, but number pixels, channels and the runs of a reduction's
/// row in 31. Throws Error if the layer has too many of one of those.
void require_countable(const plan::Layer& layer, std::int64_t samples);

}  // namespace qfuse::cuda
