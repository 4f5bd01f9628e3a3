#pragma once

#include <onnxruntime_cxx_api.h>

#include <set>
#include <string>

#include "qfuse/options.h"

namespace qfuse::ort {

/// The provider's options.
struct Settings {
  Options options;
  /// Operators and names of nodes that stay in ONNX Runtime.
  std::set<std::string> excluded;
};

/// Throws Error for an unknown option or a bad value.
Settings read_settings(const OrtSessionOptions& session);

}  // namespace qfuse::ort
