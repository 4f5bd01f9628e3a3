#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "qfuse/error.h"
#include "qfuse/interrupt.h"

namespace qfuse::python {

namespace nb = nanobind;

/// Becomes qfuse.InputError.
class InputError : public Error {
 public:
  using Error::Error;
};

/// Names come from the model, and need not be UTF-8.
inline nb::str to_python(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

/// Python ends a daemon thread where it next takes the GIL, which aborts the process if that is
/// inside C++. So at exit, calls raise SystemExit in such threads, and Python waits for them.
/// Making and destroying one needs the GIL.
class ActiveCall {
 public:
  ActiveCall();
  ActiveCall(const ActiveCall&) = delete;
  ActiveCall& operator=(const ActiveCall&) = delete;
  ~ActiveCall();
};

/// The library may call back into Python from other threads, so nothing slow may hold the GIL.
/// Ctrl-C ends the work.
class WithoutGil {
 public:
  WithoutGil();

 private:
  ActiveCall call_;
  InterruptScope interrupts_;
  nb::gil_scoped_release release_;
};

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

void end_calls_at_exit();

void bind_options(nb::module_& module);
void bind_custom(nb::module_& module);
void bind_engine(nb::module_& module);
void bind_quantize(nb::module_& module);

}  // namespace qfuse::python
