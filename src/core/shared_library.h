#pragma once

#include <dlfcn.h>

#include "core/error.h"

// Expands the name first: NVIDIA's headers define many as their current version, such as _v2.
#define QFUSE_QUOTE(name) #name
#define QFUSE_SYMBOL(name) \
  decltype(&::name) name = find_symbol<decltype(&::name)>(library, QFUSE_QUOTE(name))

namespace qfuse {

template <class Function>
Function find_symbol(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) fail("{}; expected a newer version of that library", dlerror());
  return reinterpret_cast<Function>(symbol);
}

}  // namespace qfuse
