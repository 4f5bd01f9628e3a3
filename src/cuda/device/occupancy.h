#pragma once

#include <cstdint>
#include <initializer_list>
#include <set>

#include "cuda/target.h"

// How work is cut into blocks, and how many of those run at once.

namespace qfuse::cuda {

/// The sizes of the fewest equal parts that cover `extent`, for each of some limits.
std::set<std::int64_t> even_parts(std::int64_t extent, std::initializer_list<std::int64_t> limits);

/// The blocks that one multiprocessor should hold of a launch of `blocks`, or 0 if none fits.
std::int64_t resident_blocks(const Target& target, std::int64_t threads, std::int64_t registers,
                             std::int64_t shared_bytes, std::int64_t blocks);

}  // namespace qfuse::cuda
