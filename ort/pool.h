#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace qfuse::ort {

/// Keeps freed blocks for later requests, because a GPU's driver takes longer to allocate and free
/// than a small network to run. Any number of threads may use it. A block goes back only to the
/// thread that freed it, since that one's run may still have kernels queued on it.
///
/// Before it allocates, it gives back the blocks that have been idle longest, until those left are
/// no larger than the most that was ever in use at once.
class Pool {
 public:
  /// Throws Error if there is no memory.
  using Source = std::function<std::shared_ptr<void>(std::int64_t bytes)>;

  explicit Pool(Source source) : source_(std::move(source)) {}

  /// Throws as the source does.
  void* allocate(std::int64_t bytes);
  void free(void* address);

 private:
  struct Block {
    std::shared_ptr<void> memory;
    std::int64_t bytes = 0;
    std::thread::id freed_by;
  };

  Block take_block(std::int64_t bytes);
  void keep_idle_at_most(std::int64_t bytes);

  Source source_;
  std::mutex mutex_;
  std::map<void*, Block> used_;
  std::vector<Block> idle_;  ///< In the order in which they were freed.
  std::int64_t used_bytes_ = 0;
  std::int64_t most_used_bytes_ = 0;
};

}  // namespace qfuse::ort
