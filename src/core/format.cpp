#include "core/format.h"

#include <fmt/format.h>

namespace qfuse {

std::string vformatted(fmt::string_view pattern, fmt::format_args arguments) {
  return fmt::vformat(pattern, arguments);
}

}  // namespace qfuse
