#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "cuda/runtime/device.h"
#include "cuda/runtime/loaded_layer.h"
#include "plan/backend.h"

namespace qfuse::cuda {

/// A plan's kernels, weights and constant buffers on a device: what its executors share.
struct LoadedPlan {
  /// `load` gets the number of each layer.
  LoadedPlan(Device on, std::shared_ptr<const plan::Plan> loaded,
             const std::function<LoadedLayer(std::size_t)>& load);

  Device device;
  std::shared_ptr<const plan::Plan> plan;
  std::vector<LoadedLayer> layers;
  std::vector<Direction> directions;    ///< Of each layer.
  std::vector<plan::Memory> constants;  ///< By BufferId.
};

/// Runs the plan as one CUDA graph. See Program::make_executor().
std::unique_ptr<plan::Executor> make_executor(std::shared_ptr<const LoadedPlan> loaded,
                                              std::int64_t largest_batch, plan::Memory arena);

}  // namespace qfuse::cuda
