#include "cuda/device/common/run_per_thread.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"
#include "plan/ir/walk.h"

namespace qfuse::cuda {
namespace {

/// An epilogue without tables treats all axes alike. So where all views have their depth or height
/// innermost, as the heads in a tensor's channels do, that axis takes the place of the channels.
plan::Layer along_adjacent_axis(const plan::Layer& layer) {
  plan::Stage stage = layer.head();
  if (count_tables(stage.epilogue) > 0) return layer;
  for (const std::size_t axis : {0, 1}) {
    bool is_innermost = stage.input.extent.spatial[axis] > 1 && stage.input.extent.spatial[2] > 1;
    plan::for_each_view(stage, [&](const plan::View& view) {
      is_innermost &= view.stride.spatial[axis] == 1 && view.padding == 0;
    });
    if (!is_innermost) continue;
    plan::for_each_view(stage, [&](plan::View& view) {
      std::swap(view.extent.channels, view.extent.spatial[axis]);
      std::swap(view.stride.channels, view.stride.spatial[axis]);
    });
    return stage;
  }
  return layer;
}

class PointwiseTactic final : public RunPerThreadTactic {
 public:
  /// `rearranged` comes from along_adjacent_axis().
  PointwiseTactic(const plan::Layer& rearranged, const Target& target, std::int64_t batch)
      : RunPerThreadTactic(kPointwise.name, rearranged, target, widest_run(rearranged), 1, 1,
                           batch) {}

  bool can_run_backwards(const plan::Layer&) const override { return true; }

  std::string source(const plan::Layer& layer) const override {
    return common_source(along_adjacent_axis(layer)).integer("kBatch", batch_).include(family());
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    return RunPerThreadTactic::grid(along_adjacent_axis(layer), samples);
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer&, const Target&) const override {
    return std::make_shared<PointwiseTactic>(*this);
  }
};

Verdict applies(const plan::Layer&, const Target&) { return Verdict::yes(); }

Tactics tactics(const plan::Layer& layer, const Target& target) {
  // More than this would not fit a thread's registers.
  constexpr std::int64_t kMostElements = 32;
  const plan::Layer rearranged = along_adjacent_axis(layer);
  Tactics found;
  for (std::int64_t batch = 1; batch * widest_run(rearranged) <= kMostElements; batch *= 2)
    found.push_back(std::make_shared<PointwiseTactic>(rearranged, target, batch));
  return found;
}

}  // namespace

const Family kPointwise{"pointwise", takes_only<plan::Pointwise>, applies, tactics};

}  // namespace qfuse::cuda
