#pragma once

#include <sys/types.h>

#include <atomic>
#include <mutex>

// A forked process has only the thread that called fork(), and must not wait for the others.

namespace qfuse {

/// False on that thread, whose OpenMP team stayed behind. Every parallel region asks.
bool has_thread_team();

/// A mutex that may be held for long. Waiting for it can be interrupted, and throws Error if its
/// holder stayed behind in a fork.
class PollingMutex {
 public:
  void lock();
  void unlock() { mutex_.unlock(); }

 private:
  std::timed_mutex mutex_;
  std::atomic<pid_t> last_process_ = 0;  ///< Of the thread that took it last.
};

}  // namespace qfuse
