#pragma once

#include <memory>

#include "plan/timeline.h"

namespace qfuse::cuda {

/// Throws Error if there is no such device.
std::unique_ptr<plan::Timeline> make_timeline(int device);

}  // namespace qfuse::cuda
