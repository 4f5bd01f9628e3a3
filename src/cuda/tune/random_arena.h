#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "cuda/runtime/loaded_layer.h"
#include "plan/memory/arena.h"

namespace qfuse::cuda {

/// A plan's memory on a device, laid out as an executor's and full of random numbers.
class RandomArena {
 public:
  using Kernels = std::vector<std::shared_ptr<const LoadedLayer>>;

  /// `device` and `plan` must outlive this.
  RandomArena(const Device& device, const plan::Plan& plan);

  /// The median microseconds of layers `first` to `last`. `kernels` has one for each of the plan's.
  /// A plan with prerequisites must run from its start.
  double time(const Kernels& kernels, std::size_t first, std::size_t last, int replays) const;

 private:
  const void* address(plan::BufferId buffer) const;

  const Device& device_;
  const plan::Plan& plan_;
  plan::MemoryPlan memory_;
  plan::Memory arena_;
  std::vector<plan::Memory> outside_arena_;  ///< By BufferId.
};

}  // namespace qfuse::cuda
