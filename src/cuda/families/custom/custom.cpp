// Users' operators. One that launches its own work gets an empty kernel, which never runs.

#include "cuda/device/cost.h"
#include "cuda/families/elements/element_tactic.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

const graph::CustomInstance& instance_of(const plan::Layer& layer) {
  return *layer.as<plan::Custom>()->instance;
}

class CustomTactic final : public Tactic {
 public:
  CustomTactic(const plan::Layer& layer, const Target& /*target*/)
      : Tactic(kCustom.name, "operator", cost::microseconds(layer, 0)) {}

  std::string source(const plan::Layer& layer) const override {
    const graph::CustomInstance& instance = instance_of(layer);
    const std::string_view text = instance.op->kernel
                                      ? std::string_view(instance.kernel.source)
                                      : "template <class... Any> INLINE void run(Any...) {}";
    // NVRTC's messages then count the user's own lines.
    return KernelSource(layer)
        .integer("kThreads", instance.kernel.threads)
        .function(formatted("namespace user {{\n#line 1 \"custom operator\"\n{}\n}}\n", text))
        .include(family());
  }

  Constants pack(const plan::Layer&) const override { return {}; }

  Grid grid(const plan::Layer& layer, std::int64_t /*samples*/) const override {
    const CustomKernel& kernel = instance_of(layer).kernel;
    return {
        .blocks = kernel.blocks, .threads = kernel.threads, .shared_bytes = kernel.shared_bytes};
  }
};

Verdict has_gpu_code(const plan::Layer& layer, const Target& /*target*/) {
  const CustomOperator& op = *instance_of(layer).op;
  return op.kernel || op.launch
             ? Verdict::yes()
             : Verdict::no("operator {}::{} has neither a kernel nor a launch", op.domain, op.name);
}

}  // namespace

const Family kCustom{"custom", takes_only<plan::Custom>, has_gpu_code, only_tactic<CustomTactic>};

}  // namespace qfuse::cuda
