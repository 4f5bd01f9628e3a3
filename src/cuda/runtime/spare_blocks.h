#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "plan/backend.h"

namespace qfuse::cuda {

/// Keeps small blocks of memory that were let go, and hands them out again. To allocate or free on
/// a GPU may map or unmap pages, which can take milliseconds. Any number of threads may use it.
class SpareBlocks {
 public:
  static constexpr std::int64_t kLargestBlock = 1 << 20;
  static constexpr std::int64_t kMostSpareBytes = 16 << 20;

  SpareBlocks();

  /// At least so many bytes: a spare block, or else one from `allocate`. It may outlive this.
  plan::Memory take(std::int64_t bytes, const std::function<plan::Memory(std::int64_t)>& allocate);

 private:
  struct Shelf;

  std::shared_ptr<Shelf> shelf_;
};

}  // namespace qfuse::cuda
