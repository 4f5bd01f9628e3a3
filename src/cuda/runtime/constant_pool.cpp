#include "cuda/runtime/constant_pool.h"

#include "core/hash.h"
#include "cuda/jit/lookups.h"

namespace qfuse::cuda {
namespace {

LoadedConstants copy_each(const plan::Layer& layer, const Constants& constants, const auto& copy) {
  const std::vector<std::byte> lookups = lookup_entries(layer);
  return {copy(constants.weights.bytes()), copy(std::as_bytes(std::span(constants.tables))),
          copy(std::as_bytes(std::span(constants.corrections))), copy(std::span(lookups))};
}

}  // namespace

LoadedConstants load_unshared(const Device& device, const plan::Layer& layer,
                              const Constants& constants) {
  return copy_each(layer, constants, [&](auto bytes) { return device.allocate_copy_of(bytes); });
}

LoadedConstants ConstantPool::load(const Device& device, const plan::Layer& layer,
                                   const Constants& constants, Owner owner) {
  return copy_each(layer, constants,
                   [&](auto bytes) { return copy_of(device, layer.name, bytes, owner); });
}

plan::Memory ConstantPool::copy_of(const Device& device, std::string_view layer,
                                   std::span<const std::byte> bytes, Owner owner) {
  if (bytes.empty()) return nullptr;
  const std::string key = fingerprint(bytes).append(layer);
  std::unique_lock lock(mutex_);
  if (plan::Memory known = copies_[key].lock()) return known;
  lock.unlock();
  plan::Memory copy = new_copy_of(device, bytes, owner);
  lock.lock();
  copies_[key] = copy;
  if (copies_.size() > size_to_prune_at_) {
    std::erase_if(copies_, [](const auto& entry) { return entry.second.expired(); });
    size_to_prune_at_ = 2 * copies_.size();
  }
  return copy;
}

plan::Memory ConstantPool::new_copy_of(const Device& device, std::span<const std::byte> bytes,
                                       Owner owner) {
  if (owner == Owner::lasting) return device.allocate_copy_of(bytes);
  plan::Memory copy =
      spares_.take(std::ssize(bytes), [&](std::int64_t size) { return device.allocate(size); });
  device.upload(copy.get(), bytes);
  return copy;
}

}  // namespace qfuse::cuda
