#pragma once

#include <cstdint>
#include <optional>

namespace qfuse::expand {

/// How much room a build leaves for what only a run knows. See the members of qfuse::Options.
struct Bounds {
  std::optional<std::int64_t> max_dynamic_size;
  std::optional<std::int64_t> max_iterations;
};

}  // namespace qfuse::expand
