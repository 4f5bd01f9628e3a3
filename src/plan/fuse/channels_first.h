#pragma once

#include "plan/ir/layer.h"

namespace qfuse::plan {

/// Whether a convolution may do better on the caller's channels-first input than on a converted
/// copy, however many channels it has: it is depthwise, and writes a channels-first tensor too.
bool stays_channels_first(const Layer& layer);

}  // namespace qfuse::plan
