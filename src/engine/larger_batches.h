#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "core/threads.h"
#include "engine/builder.h"

namespace qfuse::engine {

/// The batch size whose kernels should run `batch` in place of those of `built`, or else its own.
/// Kernels for layers that leave most of a GPU idle are slow on many times the samples. The sizes
/// are few and fixed, so that a kernel cache finds their kernels again.
std::int64_t batch_to_build_for(const Built& built, std::int64_t batch);

/// The builds for such sizes. Any number of threads may use it.
class LargerBatches {
 public:
  /// How often that size was wanted, this time included.
  std::int64_t count_run(std::int64_t batch);

  void add(std::int64_t batch, std::shared_ptr<const Built> built);

  /// That for the largest size up to `batch`, or null.
  std::shared_ptr<const Built> find(std::int64_t batch);

  bool contains(const Built& built);

 private:
  PollingMutex mutex_;
  std::map<std::int64_t, std::int64_t> runs_;
  std::map<std::int64_t, std::shared_ptr<const Built>> builds_;
};

}  // namespace qfuse::engine
