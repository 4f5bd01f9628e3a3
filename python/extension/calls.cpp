// Ctrl-C and the interpreter's exit, while a call is in the library.

#include <pthread.h>

#include <chrono>
#include <optional>
#include <thread>

#include "python.h"

namespace qfuse::python {
namespace {

// The GIL guards these.
int active_calls = 0;
std::optional<std::thread::id> exiting_thread;

void leave_if_exiting() {
  if (!exiting_thread || exiting_thread == std::this_thread::get_id()) return;
  PyErr_SetNone(PyExc_SystemExit);
  throw nb::python_error();
}

void poll_python() {
  const nb::gil_scoped_acquire gil;
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
  leave_if_exiting();
}

void end_calls() {
  // A call may be stuck in a callback of the program's.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  exiting_thread = std::this_thread::get_id();
  while (active_calls > 0 && std::chrono::steady_clock::now() < deadline) {
    const nb::gil_scoped_release release;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

}  // namespace

ActiveCall::ActiveCall() {
  leave_if_exiting();
  ++active_calls;
}

ActiveCall::~ActiveCall() { --active_calls; }

WithoutGil::WithoutGil() : interrupts_(poll_python) {}

void end_calls_at_exit() {
  nb::module_::import_("atexit").attr("register")(nb::cpp_function(end_calls));
  pthread_atfork(nullptr, nullptr, [] { active_calls = 0; });
}

}  // namespace qfuse::python
