#pragma once

#include <onnxruntime_cxx_api.h>

#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "qfuse/engine.h"

namespace qfuse::ort {

/// Runs one part on an engine, for any number of threads.
class FusedNode : public OrtNodeComputeInfo {
 public:
  /// Builds at once if the shapes are fixed, and otherwise for those of the first run.
  FusedNode(Model model, const Ort::ConstNode& node, Options options);

 private:
  void compute(const Ort::KernelContext& call);
  ExecutionContext take_context(const NamedTensors& inputs);

  Model model_;
  Options options_;
  /// In the node's order. Empty for a constant, which the model holds.
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;

  std::mutex mutex_;
  std::optional<Engine> engine_;
  std::vector<ExecutionContext> idle_contexts_;
};

}  // namespace qfuse::ort
