#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "core/threads.h"
#include "engine/builder.h"

namespace qfuse::engine {

/// The input sizes that an engine keeps ready: so many with flexible kernels, and as many with
/// kernels of their own, which one-off sizes therefore never push out. Any number of threads may
/// use it.
class RecentSizes {
 public:
  explicit RecentSizes(int capacity);

  /// The one that runs input arrays of these shapes, or null.
  std::shared_ptr<const Built> find(const graph::InputShapes& arrays);

  /// It replaces one of the same size, unless that has better kernels.
  void add(const std::shared_ptr<const Built>& built);

  /// How often it has run while it was kept, this run included.
  std::int64_t count_run(const Built& built);

  std::vector<std::shared_ptr<const Built>> all();

 private:
  struct Entry {
    std::shared_ptr<const Built> built;
    std::int64_t runs = 0;
  };

  int capacity_;
  PollingMutex mutex_;
  std::vector<Entry> entries_;  ///< The latest first.
};

}  // namespace qfuse::engine
