#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cuda/runtime/constant_pool.h"
#include "cuda/runtime/device.h"
#include "cuda/runtime/launch.h"
#include "cuda/tactic.h"

namespace qfuse::cuda {

enum class Direction : std::uint8_t { forwards, backwards };

/// A kernel on the device, which several layers may launch.
struct LoadedKernel {
  LoadedKernel(const Device& device, const plan::Layer& layer, const Tactic& tactic,
               const std::string& cubin);

  std::shared_ptr<CUfunc_st> function;
  std::int64_t cubin_bytes;
};

/// A layer's kernel and constants on the device.
class LoadedLayer {
 public:
  /// `layer` must outlive this.
  LoadedLayer(const Device& device, const plan::Layer& layer, std::shared_ptr<const Tactic> tactic,
              const std::string& cubin);
  /// `scalars` are the layer's scalars_of(). `launch_sizes` are for a flexible kernel.
  LoadedLayer(const plan::Layer& layer, std::shared_ptr<const Tactic> tactic, LoadedKernel kernel,
              LoadedConstants constants, std::vector<float> scalars,
              std::vector<std::int64_t> launch_sizes = {});

  /// The launch for `samples` samples, given where each buffer lies, and where to report a fault.
  KernelCall call(std::int64_t samples,
                  const std::function<const void*(plan::BufferId)>& address_of,
                  Direction direction = Direction::forwards, plan::Fault* fault = nullptr) const;

  /// See KernelCall::launch.
  bool launches_itself() const;

  /// The way to run after a layer that ran this way: if it can, the opposite one. It then starts on
  /// the pixels that were written last, which are still in L2.
  Direction direction_after(Direction previous) const;

  const Tactic& tactic() const { return *tactic_; }
  std::int64_t cubin_bytes() const { return kernel_.cubin_bytes; }

 private:
  const plan::Layer& layer_;
  std::shared_ptr<const Tactic> tactic_;
  LoadedKernel kernel_;
  LoadedConstants constants_;
  std::vector<std::int64_t> launch_sizes_;
  std::vector<float> scalars_;
};

}  // namespace qfuse::cuda
