#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "core/folder_lock.h"
#include "plan/backend.h"

namespace qfuse::cuda {

/// Cubins and timings by key: in memory, and as one file each in a folder. Safe for several
/// threads, and for several processes on one folder. A damaged file counts as missing.
/// Beyond $QFUSE_CACHE_MEGABYTES, the files that were used longest ago are deleted.
class Cache {
 public:
  using Warn = std::function<void(std::string_view)>;

  /// An empty `folder` keeps nothing on disk. `warn` hears, once, if it cannot be written.
  Cache(std::filesystem::path folder, plan::KernelArchive preloaded, Warn warn);

  /// The key for what `description` stands for. That must name all that the entry depends on.
  static std::string key(std::string_view description, std::string_view extension);

  std::optional<std::string> find(const std::string& key);
  void store(const std::string& key, const std::string& value);
  /// Returns why the folder cannot be written, if it cannot, and does not warn.
  std::optional<std::string> store_quietly(const std::string& key, const std::string& value);

  static constexpr std::size_t kMemoryBytes = 128 << 20;

  /// No entry leaves memory while a pin lives. When the last one ends, the kernels that were used
  /// longest ago do, down to kMemoryBytes. Preloaded ones stay, as there may be no compiler.
  [[nodiscard]] std::shared_ptr<void> pin();

  /// Waits for the other builds that use the folder to release theirs.
  FolderLock lock() const { return FolderLock(folder_); }

 private:
  void remember(const std::string& key, const std::string& value);
  void unpin();

  std::filesystem::path folder_;
  std::uintmax_t limit_bytes_;
  std::uintmax_t room_bytes_ = 0;  ///< What may be written before the folder is measured again.
  std::mutex mutex_;
  plan::KernelArchive entries_;
  std::map<std::string, std::uint64_t> last_uses_;  ///< Of the entries that may leave memory.
  std::uint64_t uses_ = 0;
  int pins_ = 0;
  Warn warn_;
};

}  // namespace qfuse::cuda
