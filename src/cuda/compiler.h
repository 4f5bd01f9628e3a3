#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/cache.h"
#include "cuda/target.h"

namespace qfuse::cuda {

using Progress = std::function<void(std::string_view stage, int done, int total)>;

std::string cubin_key(const std::string& source, const Target& target);

/// The cubin of each source: from the cache, or compiled on all cores and put there.
std::vector<std::string> compile_all(std::span<const std::string> sources, const Target& target,
                                     Cache& cache, const Progress& progress);

}  // namespace qfuse::cuda
