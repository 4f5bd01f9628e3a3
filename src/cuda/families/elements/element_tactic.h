#pragma once

#include <algorithm>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/jit/epilogue_code.h"
#include "cuda/jit/source.h"
#include "cuda/tactic.h"

// What the families that build on elements.cuh share.

namespace qfuse::cuda {

constexpr std::int64_t kElementThreads = 256;

inline std::int64_t elements_per_sample(const plan::View& view) {
  return view.extent.channels * plan::volume(view.extent.spatial);
}

/// How many neighbours a thread takes, so that it moves up to 16 bytes at once.
inline std::int64_t run_along_width(const plan::Layer& layer) {
  const plan::View& result = layer.first_output();
  if (result.stride.spatial[2] != 1 || plan::is_long_integer(layer.input().type)) return 1;
  for (std::int64_t run = 16 / size_of(result.type); run >= 4; run /= 2)
    if (result.extent.spatial[2] % run == 0) return run;
  return 1;
}

class ElementTactic : public Tactic {
 public:
  struct Work {
    std::int64_t threads_per_sample;
    std::int64_t instructions = 40;  ///< Of one thread, for the cost model.
    std::int64_t block = kElementThreads;
  };

  ElementTactic(const Family& family, const plan::Layer& layer, const Target& target, Work work,
                const std::string& settings = {})
      : Tactic(family.name, settings.empty() ? formatted("threads={}", work.block) : settings,
               estimate(layer, target, work)),
        work_(work) {}

  std::string source(const plan::Layer& layer) const final {
    KernelSource source(layer);
    define(layer, source.integer("kThreads", work_.block));
    return source.include(family());
  }

  Constants pack(const plan::Layer& layer) const final {
    const std::vector<float> numbers = parameters(layer);
    return {.weights = from_floats(DType::f32, {std::ssize(numbers)}, numbers),
            .tables = padded_tables(layer.head(), 1)};
  }

  Grid grid(const plan::Layer&, std::int64_t samples) const final {
    return {.blocks = ceil_div(samples * work_.threads_per_sample, work_.block),
            .threads = work_.block};
  }

 private:
  virtual void define(const plan::Layer& layer, KernelSource& source) const = 0;

  /// What the kernel finds in its weights.
  virtual std::vector<float> parameters(const plan::Layer&) const { return {}; }

  static double estimate(const plan::Layer& layer, const Target& target, Work work) {
    const std::int64_t threads = layer.input().extent.batch * work.threads_per_sample;
    const std::int64_t turns = ceil_div(threads, cost::kLanes * target.multiprocessors);
    return cost::microseconds(
        layer, static_cast<double>(work.instructions *
                                   std::max(cost::kLoneWarpCyclesPerInstruction, turns)));
  }

  Work work_;
};

inline Verdict always_applies(const plan::Layer&, const Target&) { return Verdict::yes(); }

template <class Only>
Tactics only_tactic(const plan::Layer& layer, const Target& target) {
  return {std::make_shared<Only>(layer, target)};
}

}  // namespace qfuse::cuda
