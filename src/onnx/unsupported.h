#pragma once

#include "core/error.h"

namespace qfuse::onnx {

/// Something that qfuse cannot run. The importer collects these, and stops at any other Error.
class Unsupported : public Error {
 public:
  using Error::Error;
};

template <class... Args>
[[noreturn]] void unsupported(fmt::format_string<const Args&...> pattern,
                              const Args&... arguments) {
  throw Unsupported(formatted(pattern, arguments...));
}

}  // namespace qfuse::onnx
