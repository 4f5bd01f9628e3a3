#include "qfuse/custom.h"

#include <dlfcn.h>

#include <algorithm>

#include "core/error.h"
#include "expand/operators/definitions.h"

namespace qfuse {

void register_operator(CustomOperator op) {
  const auto refuse = [&](std::string_view reason) {
    fail("cannot register the operator '{}::{}': {}", op.domain, op.name, reason);
  };
  if (op.name.empty()) refuse("it has no name");
  if (op.domain.empty() || op.domain == "ai.onnx") refuse("it needs a domain of its own");
  if (const auto* known = expand::find_definition(op.domain, op.name); known && !known->custom)
    refuse("qfuse has that operator itself");
  if (op.output_types.empty() || !op.output_shapes)
    refuse("it needs at least one output, and a function for the shapes");
  if (std::ranges::count(op.output_types, DType::f64) > 0) refuse("no layer writes float64");
  if (!op.run_on_cpu && !op.kernel && !op.launch) refuse("it has no code for any device");
  if (op.kernel && op.launch) refuse("it has both a kernel and a launch; give only one");
  expand::add_custom_definition(std::move(op));
}

void load_operators(const std::filesystem::path& library) {
  // A bare name would be searched for among the system's libraries. It stays loaded for good.
  void* handle = dlopen(std::filesystem::absolute(library).c_str(), RTLD_NOW);
  void* entry = handle ? dlsym(handle, "qfuse_register_operators") : nullptr;
  if (entry == nullptr) fail("cannot load operators: {}", dlerror());
  reinterpret_cast<void (*)()>(entry)();
}

}  // namespace qfuse
