#pragma once

#include <vector>

#include "cuda/tune/tuner.h"

namespace qfuse::cuda {

/// Times each layer's runners-up between its real neighbours, and puts those that win there into
/// `choices`. Alone, a layer overlaps only with itself and finds other things in L2. Returns the
/// cache entries that repeat the outcome.
plan::KernelArchive retime_in_network(const Toolchain& toolchain, const Device& device,
                                      const plan::Plan& plan, std::vector<Choice>& choices);

}  // namespace qfuse::cuda
