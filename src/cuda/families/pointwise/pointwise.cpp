#include "cuda/device/common/run_per_thread.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

class PointwiseTactic final : public RunPerThreadTactic {
 public:
  PointwiseTactic(const plan::Layer& layer, const Target& target, std::int64_t batch)
      : RunPerThreadTactic(kPointwise.name, layer, target, widest_run(layer), 1, 1, batch) {}

  bool can_run_backwards(const plan::Layer&) const override { return true; }

  std::string source(const plan::Layer& layer) const override {
    return common_source(layer).integer("kBatch", batch_).include(family());
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer&, const Target&) const override {
    return std::make_shared<PointwiseTactic>(*this);
  }
};

Verdict applies(const plan::Layer&, const Target&) { return Verdict::yes(); }

Tactics tactics(const plan::Layer& layer, const Target& target) {
  // More than this would not fit a thread's registers.
  constexpr std::int64_t kMostElements = 32;
  Tactics found;
  for (std::int64_t batch = 1; batch * widest_run(layer) <= kMostElements; batch *= 2)
    found.push_back(std::make_shared<PointwiseTactic>(layer, target, batch));
  return found;
}

}  // namespace

const Family kPointwise{"pointwise", takes_only<plan::Pointwise>, applies, tactics};

}  // namespace qfuse::cuda
