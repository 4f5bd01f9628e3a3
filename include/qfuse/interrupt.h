#pragma once

#include <chrono>
#include <functional>

namespace qfuse {

/// Lets a program end a long call, as on Ctrl-C. While this object lives, qfuse's calls on its
/// thread call `poll` about ten times a second. What `poll` throws ends the call and passes through
/// it. Engines and contexts stay usable, but the outputs of an interrupted run are incomplete.
class InterruptScope {
 public:
  explicit InterruptScope(std::function<void()> poll);
  InterruptScope(const InterruptScope&) = delete;
  InterruptScope& operator=(const InterruptScope&) = delete;
  ~InterruptScope();

 private:
  friend void poll_interrupt();

  std::function<void()> poll_;
  std::chrono::steady_clock::time_point next_poll_;
  InterruptScope* outer_;
};

}  // namespace qfuse
