#pragma once

#include <cstdint>
#include <string>

namespace qfuse::cuda {

/// What kernel families need to know of a GPU.
struct Target {
  int sm = 0;  ///< Compute capability: 90 for an H100.
  std::int64_t multiprocessors = 0;
  std::int64_t shared_bytes = 0;  ///< Per multiprocessor.
  bool tensor_cores = true;       ///< Whether kernels may use them.

  /// A typical GPU of a compute capability. Throws Error for one that qfuse does not know.
  static Target typical(int sm);

  /// NVRTC's name for it.
  std::string architecture() const;

  /// The most shared memory that each of `blocks` blocks on one multiprocessor may ask for.
  std::int64_t shared_bytes_per_block(std::int64_t blocks) const {
    constexpr std::int64_t kReserved = 1024;
    return (shared_bytes / blocks - kReserved) / 128 * 128;
  }

  bool overlaps_launches() const { return sm >= 90; }
};

/// Registers per thread with `threads` threads on a multiprocessor.
constexpr std::int64_t register_limit(std::int64_t threads) {
  const std::int64_t warps_per_scheduler = (threads + 127) / 128;
  return warps_per_scheduler > 2 ? 512 / warps_per_scheduler / 8 * 8 : 255;
}

}  // namespace qfuse::cuda
