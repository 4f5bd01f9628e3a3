#pragma once

#include <onnxruntime_cxx_api.h>

#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "qfuse/engine.h"
#include "settings.h"

namespace qfuse::ort {

/// Runs one part on an engine, for any number of threads.
class FusedNode : public OrtNodeComputeInfo {
 public:
  /// Builds at once if the shapes are fixed, and otherwise for those of the first run.
  FusedNode(Model model, const Ort::ConstNode& node, Settings settings);

 private:
  using Inputs = std::map<std::string, Ort::ConstValue>;

  void compute(const Ort::KernelContext& call);
  ExecutionContext take_context(const NamedShapes& shapes);
  void run_on_host_tensors(ExecutionContext& context, const Inputs& inputs,
                           const Ort::KernelContext& call) const;
  void run_on_gpu_tensors(ExecutionContext& context, const Inputs& inputs,
                          const Ort::KernelContext& call) const;

  Model model_;
  Settings settings_;
  /// In the node's order. Empty for a constant, which the model holds.
  std::vector<std::string> input_names_;
  std::vector<std::string> output_names_;

  std::mutex mutex_;
  std::optional<Engine> engine_;
  std::vector<ExecutionContext> idle_contexts_;
};

}  // namespace qfuse::ort
