#include "cuda/kernels/common/run_per_thread.h"
#include "cuda/kernels/families.h"

namespace qfuse::cuda {
namespace {

class PointwiseTactic final : public RunPerThreadTactic {
 public:
  PointwiseTactic(const plan::Layer& layer, const Target& target)
      : RunPerThreadTactic(kPointwise.name, layer, target, widest_run(layer), 1, 1) {}

  bool can_run_backwards(const plan::Layer&) const override { return true; }

  std::string source(const plan::Layer& layer) const override {
    return common_source(layer).include(family());
  }
};

Verdict applies(const plan::Layer&, const Target&) { return Verdict::yes(); }

Tactics tactics(const plan::Layer& layer, const Target& target) {
  return {std::make_shared<PointwiseTactic>(layer, target)};
}

}  // namespace

const Family kPointwise{"pointwise", applies, tactics};

}  // namespace qfuse::cuda
