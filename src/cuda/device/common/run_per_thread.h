#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "cuda/jit/source.h"
#include "cuda/tactic.h"

namespace qfuse::cuda {

/// The host side of run_per_thread.cuh: each `lanes` threads make `run` channels of one output
/// pixel.
class RunPerThreadTactic : public Tactic {
 public:
  /// `operations` is the work per output element, for the cost model. A thread takes `batch` runs.
  RunPerThreadTactic(std::string_view family, const plan::Layer& layer, const Target& target,
                     std::int64_t run, std::int64_t lanes, std::int64_t operations,
                     std::int64_t batch = 1);

  Constants pack(const plan::Layer& layer) const override;
  Grid grid(const plan::Layer& layer, std::int64_t samples) const override;

 protected:
  KernelSource common_source(const plan::Layer& layer) const;

  std::int64_t run_;
  std::int64_t lanes_;
  std::int64_t batch_;
};

/// The channels that make 16 bytes of the layer's narrowest tensor, or fewer if there are no more.
std::int64_t widest_run(const plan::Layer& layer);

}  // namespace qfuse::cuda
