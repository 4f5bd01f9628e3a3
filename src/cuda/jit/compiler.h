#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cuda/jit/cache.h"
#include "cuda/target.h"

namespace qfuse::cuda {

using Progress = std::function<void(std::string_view stage, int done, int total)>;

std::string cubin_key(const std::string& source, const Target& target);

/// Compiles those sources that the cache lacks on all cores, and puts their cubins there. Returns
/// the compiler's message, by key, for each that failed.
std::map<std::string, std::string> compile_missing(std::span<const std::string> sources,
                                                   const Target& target, Cache& cache,
                                                   const Progress& progress);

/// The cubin of each source, likewise. Throws CompileError if one fails.
std::vector<std::string> compile_all(std::span<const std::string> sources, const Target& target,
                                     Cache& cache, const Progress& progress);

}  // namespace qfuse::cuda
