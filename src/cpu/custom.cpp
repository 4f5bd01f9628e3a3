// Layers that call a user's operator.

#include <omp.h>

#include <vector>

#include "cpu/routine.h"

namespace qfuse::cpu {
namespace {

class CustomRoutine final : public Routine {
 public:
  explicit CustomRoutine(const plan::Stage& stage)
      : stage_(stage), instance_(*stage.as<plan::Custom>()->instance) {
    instance_.require_cpu_code();
  }

  std::string_view family() const override { return "custom"; }
  std::int64_t scratch_bytes() const override { return 0; }

  void run(const Frame& frame) const override {
    frame.work->leave_to_caller(omp_get_thread_num() == 0, [&] {
      std::vector<const void*> inputs{frame.buffers[stage_.input.buffer]};
      for (const plan::View& view : stage_.operands) inputs.push_back(frame.buffers[view.buffer]);
      std::vector<void*> outputs;
      for (const plan::View& view : stage_.outputs) outputs.push_back(frame.buffers[view.buffer]);
      instance_.op->run_on_cpu(instance_.node, {inputs, outputs});
    });
  }

 private:
  const plan::Stage& stage_;
  const graph::CustomInstance& instance_;
};

}  // namespace

std::unique_ptr<const Routine> make_custom(const plan::Stage& stage) {
  return std::make_unique<CustomRoutine>(stage);
}

}  // namespace qfuse::cpu
