#pragma once

#include <stdexcept>

namespace qfuse {

/// A fault in a model, a file, an argument or the machine. The message names the cause.
/// A bug in qfuse itself is a std::logic_error instead.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace qfuse
