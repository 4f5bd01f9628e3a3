#pragma once

#include <filesystem>
#include <functional>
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

  /// Waits for the other builds that use the folder to release theirs.
  FolderLock lock() const { return FolderLock(folder_); }

 private:
  std::filesystem::path folder_;
  std::uintmax_t limit_bytes_;
  std::uintmax_t room_bytes_ = 0;  ///< What may be written before the folder is measured again.
  std::mutex mutex_;
  plan::KernelArchive entries_;
  Warn warn_;
};

}  // namespace qfuse::cuda
