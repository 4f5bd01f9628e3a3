#pragma once

#include <span>

#include "cuda/tune/tuner.h"

namespace qfuse::cuda {

/// Times the network with its branches side by side, and gives `plan` its prerequisites if that is
/// faster. Returns the cache entries that repeat the outcome.
plan::KernelArchive time_branches(const Toolchain& toolchain, const Device& device,
                                  plan::Plan& plan, std::span<const Choice> choices);

}  // namespace qfuse::cuda
