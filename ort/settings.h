#pragma once

#include <onnxruntime_cxx_api.h>

#include <optional>
#include <set>
#include <string>

#include "qfuse/options.h"

namespace qfuse::ort {

/// The provider's options.
struct Settings {
  Options options;
  /// Operators and names of nodes that stay in ONNX Runtime.
  std::set<std::string> excluded;
  /// The GPU that holds the session's tensors. Without one, they are in host memory.
  std::optional<int> gpu;
  /// Before 1.28, ONNX Runtime gives a fused node none of the tensors that only a branch or a
  /// body reads.
  bool takes_subgraphs = true;
  void* stream = nullptr;  ///< The user's.
};

/// `device` is that of the tensors: "cpu" or "cuda:N". Throws Error for an unknown option or a bad
/// value.
Settings read_settings(const OrtSessionOptions& session, const std::string& device);

}  // namespace qfuse::ort
