#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/threads.h"
#include "cuda/flexible/flexible_tactics.h"
#include "cuda/flexible/layer_keys.h"
#include "cuda/flexible/sized_source.h"
#include "cuda/runtime/loaded_layer.h"
#include "cuda/toolchain.h"

namespace qfuse::cuda {

/// A model's flexible kernels, with their packed weights. Any number of threads may use it.
class KernelSet {
 public:
  struct Kernel;

  /// How one of them computes a layer.
  struct Launch {
    const Kernel* kernel = nullptr;
    std::shared_ptr<const Tactic> tactic;  ///< Resized to that layer.
    std::vector<std::int64_t> sizes;
    std::vector<float> scalars;
    std::optional<std::string> key_of_constants;
  };

  /// Compiles kernels for the layers of `samples`, which are fused plans of different sizes.
  KernelSet(Toolchain toolchain, std::span<const plan::Plan> samples, FlexibleTactics& tactics);
  ~KernelSet();

  /// A kernel serves a layer only if it has the very source that the layer would get, but for the
  /// numbers that it takes from the launch.
  std::optional<Launch> find(const plan::Layer& layer) const;
  /// The same for each, on a few threads, because a call waits for it.
  std::vector<std::optional<Launch>> find(std::span<const plan::Layer> layers) const;

  /// Brings all kernels and weights to the device, unless they are there.
  void load(const Device& device) const;
  LoadedLayer load(const Device& device, const plan::Layer& layer, const Launch& launch) const;

  plan::KernelArchive archive() const;

 private:
  struct OnDevice;

  std::optional<Launch> find_unmoved(const plan::Layer& layer) const;
  void add_kernels(const std::string& key, const std::shared_ptr<const Tactic>& tactic,
                   std::span<const plan::Layer* const> layers);
  void compile();
  std::vector<std::string> texts() const;

  Toolchain toolchain_;
  std::multimap<std::string, std::unique_ptr<const Kernel>> kernels_;  ///< By key_without_sizes().
  ConstantKeys constant_keys_;
  plan::KernelArchive failures_;
  mutable PollingMutex loading_;
  mutable std::unique_ptr<const std::map<const Kernel*, OnDevice>> on_device_;
};

}  // namespace qfuse::cuda
