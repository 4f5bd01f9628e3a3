#pragma once

#include <onnxruntime_cxx_api.h>

#include <memory>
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
  struct Input {
    std::string name;
    std::size_t place;  ///< Among the node's operands, which also list the model's constants.
  };

  /// Device memory in place of a tensor that cannot be bound. It only grows.
  struct StandIn {
    std::shared_ptr<void> memory;
    std::int64_t bytes = 0;

    void* with_room_for(std::int64_t wanted, int gpu);
  };

  /// A context, with what it keeps from run to run. The lists follow inputs_ and output_names_.
  struct Slot {
    ExecutionContext context;
    std::vector<Shape> input_shapes;
    std::vector<TensorInfo> outputs;  ///< At those shapes. Empty until they are set.
    std::vector<StandIn> input_stand_ins;
    std::vector<StandIn> output_stand_ins;
  };

  void compute(const Ort::KernelContext& call);
  NamedShapes by_name(const std::vector<Shape>& shapes) const;
  Slot take_slot(const std::vector<Shape>& shapes);
  void set_shapes(Slot& slot, const std::vector<Shape>& shapes) const;
  void run_on_host_tensors(ExecutionContext& context, const Ort::KernelContext& call) const;
  void run_on_gpu_tensors(Slot& slot, int gpu, const Ort::KernelContext& call) const;

  Model model_;
  Settings settings_;
  std::vector<Input> inputs_;
  std::vector<std::string> output_names_;

  std::mutex mutex_;
  std::optional<Engine> engine_;
  std::vector<Slot> idle_slots_;
};

}  // namespace qfuse::ort
