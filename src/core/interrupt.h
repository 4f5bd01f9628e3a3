#pragma once

#include <atomic>
#include <exception>
#include <functional>

#include "qfuse/interrupt.h"

namespace qfuse {

/// Long loops call this. It throws what the thread's InterruptScope throws, if there is one.
void poll_interrupt();

/// The same for an OpenMP region, which no exception may leave.
class TeamInterrupt {
 public:
  /// Whether the team should skip the rest of its work. Only the caller's thread has a scope.
  bool poll() noexcept;
  /// On the caller's thread, unless the team has stopped. What `work` throws stops it.
  void attempt(const std::function<void()>& work) noexcept;
  bool has_stopped() const { return has_stopped_.load(std::memory_order_relaxed); }

  /// After the region.
  void rethrow() const;

 private:
  std::atomic<bool> has_stopped_ = false;
  std::exception_ptr cause_;
};

}  // namespace qfuse
