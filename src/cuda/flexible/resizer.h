#pragma once

#include <memory>
#include <optional>

#include "cuda/toolchain.h"
#include "plan/resizer.h"

namespace qfuse::cuda {

/// Compiles the flexible kernels for the model of `built`, and loads them if there is a device.
std::shared_ptr<const plan::Resizer> make_resizer(const Toolchain& toolchain,
                                                  const std::optional<Device>& device,
                                                  const plan::Program& built,
                                                  const plan::SizeSamples& samples);

}  // namespace qfuse::cuda
