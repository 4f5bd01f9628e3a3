#pragma once

#include <string>

#include "cuda/target.h"

namespace qfuse::cuda {

/// Compiles a kernel's source, which may include the embedded headers, to a cubin. Needs no GPU,
/// and may be called from several threads. Throws Error with the compiler's log, or if NVRTC is
/// missing.
std::string compile_cubin(const std::string& source, const Target& target);

}  // namespace qfuse::cuda
