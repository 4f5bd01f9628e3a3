#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <string_view>

#include "cuda/runtime/device.h"
#include "cuda/runtime/spare_blocks.h"
#include "cuda/tactic.h"

namespace qfuse::cuda {

/// A layer's Constants on the device.
struct LoadedConstants {
  plan::Memory weights;
  plan::Memory tables;
  plan::Memory corrections;
  plan::Memory lookups;
};

LoadedConstants load_unshared(const Device& device, const plan::Layer& layer,
                              const Constants& constants);

/// Lets the programs for a model's input sizes share what a layer packs alike in them. It keeps
/// no constants alive. Any number of threads may use it.
class ConstantPool {
 public:
  /// Flexible sizes come and go while calls wait, so the memory of their own constants is reused.
  enum class Owner : std::uint8_t { lasting, flexible_size };

  LoadedConstants load(const Device& device, const plan::Layer& layer, const Constants& constants,
                       Owner owner = Owner::lasting);

  /// Null if there are no bytes.
  plan::Memory copy_of(const Device& device, std::string_view layer,
                       std::span<const std::byte> bytes, Owner owner);

 private:
  plan::Memory new_copy_of(const Device& device, std::span<const std::byte> bytes, Owner owner);

  SpareBlocks spares_;
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<void>> copies_;  ///< By layer and content.
  std::size_t size_to_prune_at_ = 0;
};

}  // namespace qfuse::cuda
