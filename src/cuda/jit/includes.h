#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>

#include "cuda/jit/embedded.h"

// What a kernel depends on. The cache is keyed by it, so that an edit or an upgrade recompiles
// only the kernels that it touches.

namespace qfuse::cuda {

/// The fingerprints of some files, each with all that it includes.
class Includes {
 public:
  explicit Includes(std::span<const EmbeddedFile> files);

  /// Those of this build.
  static const Includes& embedded();

  /// Changes with every file that `source` includes, directly or through others.
  std::string of_source(std::string_view source) const;

  /// Likewise for all files in the folder of a family.
  std::string of_family(std::string_view family) const;

 private:
  std::map<std::string, std::string, std::less<>> fingerprints_;  ///< By file.
};

}  // namespace qfuse::cuda
