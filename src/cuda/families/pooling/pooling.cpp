#include "cuda/device/common/run_per_thread.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

std::int64_t taps_of(const plan::Layer& layer) {
  return plan::volume(std::get<plan::Pooling>(layer.head().operation).window.kernel);
}

class PoolingTactic final : public RunPerThreadTactic {
 public:
  PoolingTactic(const plan::Layer& layer, const Target& target, std::int64_t run,
                std::int64_t lanes)
      : RunPerThreadTactic(kPooling.name, layer, target, run, lanes, taps_of(layer)) {}

  std::string source(const plan::Layer& layer) const override {
    const auto& pool = std::get<plan::Pooling>(layer.head().operation);
    const bool maximum = pool.kind == plan::Pooling::Kind::max;
    return common_source(layer)
        .window("kWindow", pool.window)
        .integer("kLanes", lanes_)
        .flag("kMaximum", maximum)
        .flag("kCountPadding", pool.count_padding)
        .integer("kZeroPoint", maximum ? 0 : pool.zero_point)
        .include(family());
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer&, const Target&) const override {
    return std::make_shared<PoolingTactic>(*this);
  }
};

Verdict applies(const plan::Layer&, const Target&) { return Verdict::yes(); }

Tactics tactics(const plan::Layer& layer, const Target& target) {
  // A global pool has too few outputs to give each thread more taps than this.
  constexpr std::int64_t kMostTaps = 64;
  const std::int64_t taps = taps_of(layer);
  const bool is_global = plan::volume(layer.first_output().extent.spatial) == 1;
  Tactics found;
  for (std::int64_t run = widest_run(layer); run >= 4; run /= 4)
    for (const std::int64_t lanes : {1, 8, 32}) {
      if (lanes > 1 && 2 * lanes > taps) continue;
      if (is_global && lanes < 32 && taps > kMostTaps * lanes) continue;
      found.push_back(std::make_shared<PoolingTactic>(layer, target, run, lanes));
    }
  return found;
}

}  // namespace

const Family kPooling{"pooling", takes_only<plan::Pooling>, applies, tactics};

}  // namespace qfuse::cuda
