#include "core/background.h"

#include <unistd.h>

#include <atomic>
#include <condition_variable>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "core/interrupt.h"

namespace qfuse {

struct Background::State {
  std::mutex mutex;
  std::condition_variable became_idle;
  std::deque<std::function<void()>> jobs;
  std::atomic<bool> is_stopped = false;
  /// That of the thread, or 0 if there is none. A forked process has no such thread, and must not
  /// touch the mutex that it may have held.
  std::atomic<pid_t> busy_process = 0;
};

namespace {

struct JobStopped {};

std::atomic<bool> process_is_exiting = false;
std::atomic<int> background_threads = 0;
std::atomic<pid_t> process_of_threads = 0;

/// A job must not outlive the statics and the driver that it uses.
void await_background_threads() {
  process_is_exiting = true;
  while (process_of_threads == getpid() && background_threads > 0)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
}

void count_background_thread() {
  // Handlers run in reverse order, so a late one comes before the end of all that the engine
  // opened.
  if (process_of_threads.exchange(getpid()) != getpid()) {
    background_threads = 0;
    std::atexit(await_background_threads);
  }
  ++background_threads;
}

void run_jobs(Background::State& state) {
  const auto must_stop = [&] { return state.is_stopped || process_is_exiting; };
  const InterruptScope scope([&] {
    if (must_stop()) throw JobStopped{};
  });
  std::unique_lock lock(state.mutex);
  while (!state.jobs.empty() && !must_stop()) {
    std::function<void()> job = std::move(state.jobs.front());
    state.jobs.pop_front();
    lock.unlock();
    try {
      std::exchange(job, nullptr)();
    } catch (...) {  // NOLINT(bugprone-empty-catch): nobody waits for its result.
    }
    lock.lock();
  }
  state.jobs.clear();
  state.busy_process = 0;
  state.became_idle.notify_all();
}

}  // namespace

Background::Background() : state_(std::make_shared<State>()) {}

Background::~Background() {
  state_->is_stopped = true;
  if (state_->busy_process != getpid()) return;
  std::unique_lock lock(state_->mutex);
  state_->became_idle.wait(lock, [&] { return state_->busy_process == 0; });
}

void Background::add(std::function<void()> job) {
  const pid_t busy = state_->busy_process;
  if (busy != 0 && busy != getpid()) return;
  const std::scoped_lock lock(state_->mutex);
  state_->jobs.push_back(std::move(job));
  if (state_->busy_process != 0) return;
  count_background_thread();
  try {
    std::thread([state = state_] {
      run_jobs(*state);
      --background_threads;
    }).detach();
    state_->busy_process = getpid();
  } catch (const std::system_error&) {
    --background_threads;  // The job waits for the next attempt.
  }
}

void Background::wait() {
  while (state_->busy_process == getpid()) {
    poll_interrupt();
    std::unique_lock lock(state_->mutex);
    state_->became_idle.wait_for(lock, std::chrono::milliseconds(20),
                                 [&] { return state_->busy_process == 0; });
  }
}

}  // namespace qfuse
