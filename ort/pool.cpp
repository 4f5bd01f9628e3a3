#include "pool.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "qfuse/error.h"

namespace qfuse::ort {
namespace {

/// Adds at most an eighth to a large size, so that sizes which depend on data share blocks.
std::int64_t block_size(std::int64_t bytes) {
  constexpr std::uint64_t kSmallest = 512;
  const std::uint64_t wanted = std::max<std::int64_t>(bytes, 1);
  const std::uint64_t step = std::max(std::bit_floor(wanted) / 8, kSmallest);
  return static_cast<std::int64_t>((wanted + step - 1) / step * step);
}

}  // namespace

void* Pool::allocate(std::int64_t bytes) {
  const std::lock_guard lock(mutex_);
  Block block = take_block(block_size(bytes));
  used_bytes_ += block.bytes;
  most_used_bytes_ = std::max(most_used_bytes_, used_bytes_);
  void* address = block.memory.get();
  used_.emplace(address, std::move(block));
  return address;
}

void Pool::free(void* address) {
  const std::lock_guard lock(mutex_);
  if (auto entry = used_.extract(address)) {
    used_bytes_ -= entry.mapped().bytes;
    entry.mapped().freed_by = std::this_thread::get_id();
    idle_.push_back(std::move(entry.mapped()));
  }
}

Pool::Block Pool::take_block(std::int64_t bytes) {
  const auto suits = [&](const Block& block) {
    return block.freed_by == std::this_thread::get_id() && block.bytes >= bytes &&
           block.bytes <= 2 * bytes;
  };
  const auto found = std::ranges::min_element(
      idle_, {}, [&](const Block& block) { return std::pair(!suits(block), block.bytes); });
  if (found != idle_.end() && suits(*found)) {
    Block block = std::move(*found);
    idle_.erase(found);
    return block;
  }
  keep_idle_at_most(most_used_bytes_);
  try {
    return {source_(bytes), bytes};
  } catch (const Error&) {
    keep_idle_at_most(0);
    return {source_(bytes), bytes};
  }
}

void Pool::keep_idle_at_most(std::int64_t bytes) {
  auto oldest_kept = idle_.end();
  while (oldest_kept != idle_.begin() && std::prev(oldest_kept)->bytes <= bytes)
    bytes -= (--oldest_kept)->bytes;
  idle_.erase(idle_.begin(), oldest_kept);
}

}  // namespace qfuse::ort
