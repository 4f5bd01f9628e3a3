#pragma once

#include <memory>
#include <vector>

#include "cuda/tuner.h"
#include "plan/backend.h"

namespace qfuse::cuda {

/// What a back end and its programs share.
struct Toolchain {
  int device_ordinal = 0;
  Target target;
  std::shared_ptr<Cache> cache;
  Progress progress;

  /// Throws Error if the device is missing or is not the target.
  Device open_device() const;
};

/// `choices` has one entry per layer. `records` are further cache entries for the archive, such as
/// the prices of forms that the plan did not take. Kernels are compiled and loaded when first
/// needed.
std::shared_ptr<const plan::Program> make_program(Toolchain toolchain, plan::Plan plan,
                                                  std::vector<Choice> choices,
                                                  plan::KernelArchive records = {});

}  // namespace qfuse::cuda
