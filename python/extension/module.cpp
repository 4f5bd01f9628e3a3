#include "python.h"
#include "qfuse/version.h"

namespace qfuse::python {
namespace {

void set_error(const char* kind, const Error& error) {
  PyErr_SetObject(nb::module_::import_("qfuse._errors").attr(kind).ptr(),
                  to_python(error.what()).ptr());
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const InputError& error) {
    set_error("InputError", error);
  } catch (const Error& error) {
    set_error("Error", error);
  }
}

}  // namespace
}  // namespace qfuse::python

NB_MODULE(_core, module) {
  using namespace qfuse::python;
  // An engine that a daemon thread or a callback's globals still hold at exit is no fault.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  module.attr("version") = to_python(qfuse::version());
  end_calls_at_exit();
  bind_options(module);
  bind_custom(module);
  bind_engine(module);
  bind_quantize(module);
}
