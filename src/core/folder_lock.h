#pragma once

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <thread>

#include "core/interrupt.h"

namespace qfuse {

/// Excludes other threads and processes that lock the same folder, until it is destroyed or its
/// process dies. A folder that cannot be opened or locked excludes nobody.
class FolderLock {
 public:
  explicit FolderLock(const std::filesystem::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_CLOEXEC)) {
    try {
      while (descriptor_ >= 0 && flock(descriptor_, LOCK_EX | LOCK_NB) != 0 &&
             errno == EWOULDBLOCK) {
        poll_interrupt();
        std::this_thread::sleep_for(std::chrono::milliseconds(10));
      }
    } catch (...) {
      close(descriptor_);
      throw;
    }
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (descriptor_ < 0) return;
    flock(descriptor_, LOCK_UN);  // A process that was forked meanwhile shares the descriptor.
    close(descriptor_);
  }

 private:
  int descriptor_;
};

}  // namespace qfuse
