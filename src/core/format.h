#pragma once

#include <fmt/core.h>

#include <string>

namespace qfuse {

/// Out of line, so that header-only fmt is instantiated once instead of in every file.
std::string vformatted(fmt::string_view pattern, fmt::format_args arguments);

/// fmt::format. Use this one: it compiles a second faster per file.
template <class... Args>
std::string formatted(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return vformatted(pattern, fmt::make_format_args(arguments...));
}

}  // namespace qfuse
