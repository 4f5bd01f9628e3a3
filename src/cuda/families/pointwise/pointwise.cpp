#include "cuda/device/common/run_per_thread.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"
#include "plan/ir/walk.h"

namespace qfuse::cuda {
namespace {

/// An epilogue without tables treats all axes alike. So where all views have their depth or height
/// innermost, as the heads in a tensor's channels do, that axis takes the place of the channels.
plan::Axis axis_of_runs(const plan::Layer& layer) {
  const plan::Stage& stage = layer.head();
  if (count_tables(stage.epilogue) > 0 || stage.input.extent.spatial[2] == 1)
    return plan::kChannelAxis;
  for (plan::Axis axis = plan::kChannelAxis + 1; axis < plan::kWidthAxis; ++axis) {
    bool is_innermost = along(stage.input.extent, axis) > 1;
    plan::for_each_view(stage, [&](const plan::View& view) {
      is_innermost &= along(view.stride, axis) == 1 && view.padding == 0;
    });
    if (is_innermost) return axis;
  }
  return plan::kChannelAxis;
}

plan::Layer with_channels_along(plan::Axis axis, const plan::Layer& layer) {
  plan::Stage stage = layer.head();
  plan::for_each_view(stage, [&](plan::View& view) { view.swap_channels_with(axis); });
  return stage;
}

class PointwiseTactic final : public RunPerThreadTactic {
 public:
  /// `rearranged` has its channels along `axis`.
  PointwiseTactic(const plan::Layer& rearranged, plan::Axis axis, const Target& target,
                  std::int64_t batch)
      : RunPerThreadTactic(kPointwise.name, rearranged, target, widest_run(rearranged), 1, 1,
                           batch),
        axis_(axis) {}

  bool can_run_backwards(const plan::Layer&) const override { return true; }

  std::string source(const plan::Layer& layer) const override {
    return common_source(with_channels_along(axis_, layer))
        .integer("kBatch", batch_)
        .include(family());
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    if (axis_ == plan::kChannelAxis) return RunPerThreadTactic::grid(layer, samples);
    return RunPerThreadTactic::grid(with_channels_along(axis_, layer), samples);
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer, const Target&) const override {
    auto same = std::make_shared<PointwiseTactic>(*this);
    same->axis_ = axis_of_runs(layer);
    return same;
  }

 private:
  plan::Axis axis_;
};

Verdict applies(const plan::Layer&, const Target&) { return Verdict::yes(); }

Tactics tactics(const plan::Layer& layer, const Target& target) {
  // More than this would not fit a thread's registers.
  constexpr std::int64_t kMostElements = 32;
  const plan::Axis axis = axis_of_runs(layer);
  const plan::Layer rearranged = with_channels_along(axis, layer);
  Tactics found;
  for (std::int64_t batch = 1; batch * widest_run(rearranged) <= kMostElements; batch *= 2)
    found.push_back(std::make_shared<PointwiseTactic>(rearranged, axis, target, batch));
  return found;
}

}  // namespace

const Family kPointwise{"pointwise", takes_only<plan::Pointwise>, applies, tactics};

}  // namespace qfuse::cuda
