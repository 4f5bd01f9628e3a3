#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace qfuse::cuda {

/// What kernel families need to know of a GPU.
struct Target {
  int sm = 0;  ///< The compute capability whose features kernels may use: 90 for an H100.
  std::int64_t multiprocessors = 0;
  std::int64_t shared_bytes = 0;   ///< Per multiprocessor.
  bool tensor_cores = true;        ///< Whether kernels may use them.
  int hardware_sm = sm;            ///< What they are compiled for; above `sm` if it is restricted.
  bool is_partition = false;       ///< A MIG instance, in which large clusters may find no room.
  bool has_cuda12_driver = false;  ///< It refuses the cubins of NVRTC 13.
  /// Whether only tactics with a Tactic::resized() are of use, for families that list only their
  /// best.
  bool needs_flexible_tactics = false;
  std::int64_t static_shared_bytes = 0;  ///< What each block may have beside what it asks for.

  /// A typical GPU of a compute capability. Throws Error for one that qfuse does not know.
  static Target typical(int sm);

  /// This GPU with only the features and the shared memory of `older_sm`, if that is given, and
  /// without its tensor cores unless they are allowed. Throws Error if it lacks those features.
  Target restricted(std::optional<int> older_sm, bool allows_tensor_cores) const;

  /// NVRTC's name for it.
  std::string architecture() const;

  /// The most shared memory that each of `blocks` blocks on one multiprocessor may ask for.
  std::int64_t shared_bytes_per_block(std::int64_t blocks) const {
    constexpr std::int64_t kReserved = 1024;
    constexpr std::int64_t kMostOnPascal = 48 << 10;
    const std::int64_t share =
        (shared_bytes / blocks - kReserved - static_shared_bytes) / 128 * 128;
    return sm < 70 ? std::min(share, kMostOnPascal) : share;
  }

  bool has_wgmma() const { return sm == 90 && tensor_cores; }
  /// Other GPUs take an mma.sync of FP8 too, from sm_90 on, but run it as one of FP16.
  bool has_float8_mma() const { return sm == 89 || sm == 120 || sm == 121; }
  bool overlaps_launches() const { return hardware_sm >= 90; }
};

/// Whether a GPU has tensor cores that qfuse can use. Some of sm_75 lack them, and only the name
/// tells.
bool has_tensor_cores(int sm, std::string_view device_name);

/// Registers per thread with `threads` threads on a multiprocessor.
constexpr std::int64_t register_limit(std::int64_t threads) {
  const std::int64_t warps_per_scheduler = (threads + 127) / 128;
  return warps_per_scheduler > 2 ? 512 / warps_per_scheduler / 8 * 8 : 255;
}

}  // namespace qfuse::cuda
