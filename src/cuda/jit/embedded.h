#pragma once

#include <span>

namespace qfuse::cuda {

struct EmbeddedFile {
  const char* name;  ///< Relative to src/cuda.
  const char* text;
};

/// Every .cuh file under src/cuda, as of the build.
std::span<const EmbeddedFile> embedded_files();

}  // namespace qfuse::cuda
