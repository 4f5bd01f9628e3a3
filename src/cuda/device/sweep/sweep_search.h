#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "cuda/device/sweep/sweep.h"

namespace qfuse::cuda {

/// What a kernel does beside its sweep, for one block.
struct SweepTailCost {
  double instructions = 0;  ///< For each plane, by all warps together.
  double cycles = 0;        ///< For each plane, if the block has a multiprocessor to itself.
  std::int64_t shared_bytes = 0;
  std::int64_t constant_bytes = 0;  ///< Read once.
  std::int64_t registers = 0;
  std::int64_t copies = 1;  ///< Blocks that make the same sweep.
};

struct SweepProblem {
  const plan::Layer& layer;
  const plan::Convolution& conv;   ///< The layer's depthwise convolution.
  const plan::Epilogue& epilogue;  ///< The one that follows it.
  const Target& target;
  std::vector<std::int64_t> slices;
  std::int64_t least_threads = 32;
  std::function<SweepTailCost(const PlaneSweep&)> tail = [](const PlaneSweep&) {
    return SweepTailCost{};
  };
  std::function<bool(const PlaneSweep&)> admits = [](const PlaneSweep&) { return true; };
};

struct PricedSweep {
  PlaneSweep sweep;
  double microseconds;
};

/// For each slice and shape of a thread's work, the cost model's favourite tile that is swept
/// through, and its favourite that is loaded at once.
std::vector<PricedSweep> search_sweeps(const SweepProblem& problem);

/// The fewest equal slices of at most `bytes` that cover the convolution's filters.
std::int64_t slice_of(const plan::Convolution& conv, std::int64_t bytes);

}  // namespace qfuse::cuda
