#pragma once

#include <memory>

#include "cuda/jit/cache.h"
#include "cuda/jit/compiler.h"
#include "cuda/runtime/constant_pool.h"
#include "cuda/runtime/device.h"

namespace qfuse::cuda {

/// What a back end, its tuner and its programs share.
struct Toolchain {
  int device_ordinal = 0;
  Target target;
  std::shared_ptr<Cache> cache;
  Progress progress;
  Cache::Warn warn;
  std::shared_ptr<ConstantPool> constants = std::make_shared<ConstantPool>();

  /// Throws Error if the device is missing or is not the target.
  Device open_device() const;

  /// What to compile for, once the device is open: a target that was only named has not met its
  /// driver.
  Target target_on(const Device& device) const;
};

}  // namespace qfuse::cuda
