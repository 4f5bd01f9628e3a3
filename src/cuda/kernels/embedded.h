#pragma once

#include <span>

namespace qfuse::cuda {

struct EmbeddedFile {
  const char* name;  ///< Relative to this folder.
  const char* text;
};

/// Every .cuh file under this folder, as of the build.
std::span<const EmbeddedFile> embedded_files();

}  // namespace qfuse::cuda
