#pragma once

#include <functional>
#include <memory>

namespace qfuse {

/// Runs jobs one after the other, on a thread that exists only while there are some. Its end, or
/// that of the process, makes poll_interrupt() throw in the running job, waits for that one, and
/// drops the others.
class Background {
 public:
  Background();
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

  /// What the job throws is dropped.
  void add(std::function<void()> job);

  /// Returns once no job is left. It can be interrupted.
  void wait();

  struct State;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace qfuse
