#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "cuda/runtime/device.h"
#include "cuda/runtime/loaded_layer.h"
#include "plan/backend.h"

namespace qfuse::cuda {

/// A plan's kernels, weights and constant buffers on a device: what its executors share.
struct LoadedPlan {
  /// `load` gets the number of each layer, and `copy` the content of each buffer.
  LoadedPlan(Device on, std::shared_ptr<const plan::Plan> loaded,
             const std::function<LoadedLayer(std::size_t)>& load,
             const std::function<plan::Memory(std::span<const std::byte>)>& copy);

  Device device;
  std::shared_ptr<const plan::Plan> plan;
  std::vector<LoadedLayer> layers;
  std::vector<Direction> directions;    ///< Of each layer.
  std::vector<plan::Memory> constants;  ///< By BufferId.
};

/// Making a CUDA graph takes longer than launching its kernels once. That is wasted on an input
/// size that may never come again.
enum class GraphFrom : std::uint8_t { first_run, second_run };

/// Runs the plan as one CUDA graph. See Program::make_executor().
std::unique_ptr<plan::Executor> make_executor(std::shared_ptr<const LoadedPlan> loaded,
                                              std::int64_t largest_batch, plan::Memory arena,
                                              GraphFrom graph_from);

}  // namespace qfuse::cuda
