#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cuda/runtime/device.h"
#include "cuda/runtime/launch.h"
#include "cuda/tactic.h"

namespace qfuse::cuda {

enum class Direction : std::uint8_t { forwards, backwards };

/// A layer's kernel and constants on the device.
class LoadedLayer {
 public:
  /// `layer` must outlive this.
  LoadedLayer(const Device& device, const plan::Layer& layer, std::shared_ptr<const Tactic> tactic,
              const std::string& cubin);

  /// The launch for `samples` samples, given where each buffer lies, and where to report a fault.
  KernelCall call(std::int64_t samples,
                  const std::function<const void*(plan::BufferId)>& address_of,
                  Direction direction = Direction::forwards, plan::Fault* fault = nullptr) const;

  /// See KernelCall::launch.
  bool launches_itself() const;

  /// The way to run after a layer that ran this way: if it can, the opposite one. It then starts on
  /// the pixels that were written last, which are still in L2.
  Direction direction_after(Direction previous) const;

  std::int64_t cubin_bytes() const { return cubin_bytes_; }

 private:
  const plan::Layer& layer_;
  std::int64_t cubin_bytes_;
  std::shared_ptr<const Tactic> tactic_;
  std::shared_ptr<CUfunc_st> function_;
  plan::Memory weights_;
  plan::Memory tables_;
  plan::Memory corrections_;
  std::vector<float> scalars_;
};

}  // namespace qfuse::cuda
