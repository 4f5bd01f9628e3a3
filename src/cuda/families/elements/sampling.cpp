// The host side of the families that read their input between its pixels.

#include "cuda/families/elements/element_tactic.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

class GridSampleTactic final : public ElementTactic {
 public:
  GridSampleTactic(const plan::Layer& layer, const Target& target)
      : ElementTactic(kGridSample, layer, target, work(layer.first_output().extent)) {}

 private:
  /// So many channels share the work of finding a pixel's taps.
  static constexpr std::int64_t kChannelsOfAThread = 4;

  static Work work(const plan::Axes& result) {
    return {ceil_div(result.channels, kChannelsOfAThread) * plan::volume(result.spatial), 160};
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::GridSample& op = *layer.as<plan::GridSample>();
    source.integer("kMode", static_cast<int>(op.mode))
        .integer("kPadding", static_cast<int>(op.padding))
        .flag("kAlignCorners", op.align_corners)
        .flag("kInPixels", op.in_pixels)
        .integer("kEach", kChannelsOfAThread);
  }
};

class PoolRegionsTactic final : public ElementTactic {
 public:
  PoolRegionsTactic(const plan::Layer& layer, const Target& target)
      : ElementTactic(kPoolRegions, layer, target,
                      {elements_per_sample(layer.first_output()), 300}) {}

 private:
  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::PoolRegions& op = *layer.as<plan::PoolRegions>();
    source.integer("kSamples", op.samples)
        .integer("kMostSamples", plan::PoolRegions::kMostSamples)
        .flag("kHalfPixel", op.half_pixel)
        .flag("kTakesMaximum", op.takes_maximum);
  }

  std::vector<float> parameters(const plan::Layer& layer) const override {
    return {layer.as<plan::PoolRegions>()->scale};
  }
};

}  // namespace

const Family kGridSample{"grid_sample", takes_only<plan::GridSample>, always_applies,
                         only_tactic<GridSampleTactic>};
const Family kPoolRegions{"pool_regions", takes_only<plan::PoolRegions>, always_applies,
                          only_tactic<PoolRegionsTactic>};

}  // namespace qfuse::cuda
