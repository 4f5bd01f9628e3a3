#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "cuda/kernels/depthwise/march.h"

namespace qfuse::cuda {

/// What a kernel does beside its march, for one block.
struct Sequel {
  double instructions = 0;  ///< For each plane, by all warps together.
  double cycles = 0;        ///< For each plane, if the block has a multiprocessor to itself.
  std::int64_t shared_bytes = 0;
  std::int64_t constant_bytes = 0;  ///< Read once.
  std::int64_t registers = 0;
  std::int64_t copies = 1;  ///< Blocks that make the same march.
};

struct MarchProblem {
  const plan::Layer& layer;
  const plan::Convolution& conv;   ///< The layer's depthwise convolution.
  const plan::Epilogue& epilogue;  ///< The one that follows it.
  const Target& target;
  std::vector<std::int64_t> slices;
  std::int64_t least_threads = 32;
  std::function<Sequel(const March&)> sequel = [](const March&) { return Sequel{}; };
  std::function<bool(const March&)> admits = [](const March&) { return true; };
};

struct PricedMarch {
  March march;
  double microseconds;
};

/// For each slice and shape of a thread's work, the cost model's favourite tile that is marched
/// through, and its favourite that is loaded at once.
std::vector<PricedMarch> search_marches(const MarchProblem& problem);

/// The fewest equal slices of at most `bytes` that cover the convolution's filters.
std::int64_t slice_of(const plan::Convolution& conv, std::int64_t bytes);

}  // namespace qfuse::cuda
