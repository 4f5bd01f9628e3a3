#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdint>

#include "core/interrupt.h"

namespace qfuse::cpu {

/// Shares one layer's units of work among threads. An OpenMP loop would wait for every thread, and
/// spin for milliseconds, which halves the speed on a busy machine; this waits for the work alone.
class alignas(64) SharedWork {
 public:
  /// Before the threads start.
  void reset(TeamInterrupt& interrupt) {
    interrupt_ = &interrupt;
    taken_ = 0;
    done_ = 0;
    finished_ = 0;
  }

  /// Calls `work` on runs of neighbouring units, ever shorter, and returns when all are done.
  template <class Work>
  void share(std::int64_t units, std::int64_t threads, Work work) {
    std::int64_t mine = 0;
    for (std::int64_t first = taken_; first < units; first = taken_) {
      const std::int64_t count = std::max<std::int64_t>((units - first) / (2 * threads), 1);
      if (!taken_.compare_exchange_weak(first, first + count)) continue;
      for (std::int64_t unit = first; unit < first + count; ++unit)
        if (!(unit % kUnitsPerPoll == 0 ? interrupt_->poll() : interrupt_->has_stopped()))
          work(unit);
      mine += count;
    }
    if (mine > 0 && (done_ += mine) == units) {
      finished_ = 1;
      finished_.notify_all();
    }
    const auto sleep_at = std::chrono::steady_clock::now() + kSpin;
    while (finished_ == 0)
      if (std::chrono::steady_clock::now() > sleep_at) finished_.wait(0);
  }

  /// For work that may throw. The thread that started the run does it, and the others wait.
  void leave_to_caller(bool is_caller, const std::function<void()>& work) {
    if (!is_caller) return finished_.wait(0);
    interrupt_->attempt(work);
    finished_ = 1;
    finished_.notify_all();
  }

 private:
  /// Longer than most units take, and than waking a thread does.
  static constexpr std::chrono::microseconds kSpin{200};

  static constexpr std::int64_t kUnitsPerPoll = 8;

  TeamInterrupt* interrupt_ = nullptr;
  std::atomic<std::int64_t> taken_ = 0;
  std::atomic<std::int64_t> done_ = 0;
  std::atomic<int> finished_ = 0;
};

}  // namespace qfuse::cpu
