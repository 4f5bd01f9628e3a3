#include "core/threads.h"

#include <pthread.h>
#include <unistd.h>

#include "core/error.h"
#include "core/interrupt.h"

namespace qfuse {
namespace {

thread_local bool came_through_fork = false;

[[maybe_unused]] const int kForkHandler =
    pthread_atfork(nullptr, nullptr, [] { came_through_fork = true; });

}  // namespace

bool has_thread_team() { return !came_through_fork; }

void PollingMutex::lock() {
  while (!mutex_.try_lock_for(std::chrono::milliseconds(20))) {
    if (last_process_ != getpid())
      fail(
          "this process was forked while another thread was compiling or checking the engine\n"
          "  help: start workers with spawn, or build the engine after the fork");
    poll_interrupt();
  }
  last_process_ = getpid();
}

}  // namespace qfuse
