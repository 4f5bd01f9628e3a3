#pragma once

#include <optional>
#include <span>

#include "cuda/tune/tuner.h"

namespace qfuse::cuda {

/// The plan with prerequisites, if its layers' times promise a gain from that and its arena allows
/// it.
std::optional<plan::Plan> with_branches(const plan::Plan& plan, std::span<const Choice> choices);

/// Times the network with its branches side by side, and gives `plan` its prerequisites if that is
/// faster. Returns the cache entries that repeat the outcome.
plan::KernelArchive time_branches(const Toolchain& toolchain, const Device& device,
                                  plan::Plan& plan, std::span<const Choice> choices);

}  // namespace qfuse::cuda
