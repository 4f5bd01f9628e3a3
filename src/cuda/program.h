#pragma once

#include <memory>
#include <vector>

#include "cuda/tune/tuner.h"
#include "plan/backend.h"

namespace qfuse::cuda {

/// `choices` has one entry per layer. `records` are further cache entries for the archive, such as
/// the prices of forms that the plan did not take. Kernels are compiled and loaded when first
/// needed.
std::shared_ptr<const plan::Program> make_program(Toolchain toolchain, plan::Plan plan,
                                                  std::vector<Choice> choices,
                                                  plan::KernelArchive records = {});

}  // namespace qfuse::cuda
