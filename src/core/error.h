#pragma once

#include <stdexcept>
#include <string_view>

#include "core/format.h"
#include "qfuse/error.h"

namespace qfuse {

/// Reports a fault that the user can mend: say what was found and what was expected.
template <class... Args>
[[noreturn]] void fail(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  throw Error(formatted(pattern, arguments...));
}

/// Reports a bug in qfuse.
[[noreturn]] inline void bug(std::string_view what) {
  throw std::logic_error(formatted("internal error: {}", what));
}

/// Checks an invariant that no input should be able to break.
inline void ensure(bool holds, std::string_view what) {
  if (!holds) bug(what);
}

}  // namespace qfuse
