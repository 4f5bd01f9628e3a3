#include "cuda/runtime/spare_blocks.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <utility>

#include "cuda/runtime/driver.h"

namespace qfuse::cuda {

struct SpareBlocks::Shelf {
  plan::Memory take(std::int64_t size) {
    const std::scoped_lock lock(mutex);
    auto entry = by_size.extract(size);
    if (!entry) return nullptr;
    bytes -= size;
    return std::move(entry.mapped());
  }

  void offer(std::int64_t size, const plan::Memory& block) {
    const std::scoped_lock lock(mutex);
    if (bytes + size > kMostSpareBytes) return;
    by_size.emplace(size, block);
    bytes += size;
  }

  std::mutex mutex;
  std::multimap<std::int64_t, plan::Memory> by_size;
  std::int64_t bytes = 0;
};

SpareBlocks::SpareBlocks() : shelf_(std::make_shared<Shelf>()) {}

plan::Memory SpareBlocks::take(std::int64_t bytes,
                               const std::function<plan::Memory(std::int64_t)>& allocate) {
  constexpr std::uint64_t kSmallestBlock = 4096;
  if (bytes > kLargestBlock) return allocate(bytes);
  const auto size =
      static_cast<std::int64_t>(std::bit_ceil(std::max<std::uint64_t>(bytes, kSmallestBlock)));
  plan::Memory block = shelf_->take(size);
  if (!block) block = allocate(size);
  void* const address = block.get();
  return {address, [size, block = std::move(block), home = std::weak_ptr(shelf_)](void*) mutable {
            // A weak pointer to the result would keep this function, and so the block, alive.
            const plan::Memory own = std::move(block);
            if (const auto shelf = home.lock(); shelf && !is_lost_to_fork())
              shelf->offer(size, own);
          }};
}

}  // namespace qfuse::cuda
