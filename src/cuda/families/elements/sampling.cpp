// The host side of the families that read their input between its pixels.

#include "cuda/families/elements/element_tactic.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

/// For taps.cuh.
KernelSource& define_taps(const plan::GridSample& op, KernelSource& source) {
  return source.integer("kMode", static_cast<int>(op.mode))
      .integer("kPadding", static_cast<int>(op.padding))
      .flag("kAlignCorners", op.align_corners)
      .flag("kInPixels", op.in_pixels);
}

constexpr std::int64_t kStripColumns = 32;

class GridSampleTactic final : public ElementTactic {
 public:
  /// `each` channels share the work of finding a pixel's taps.
  GridSampleTactic(const plan::Layer& layer, const Target& target, std::int64_t each,
                   bool has_strips)
      : ElementTactic(kGridSample, layer, target,
                      work(layer.first_output().extent, each, has_strips),
                      formatted("channels={}", each)),
        each_(each),
        has_strips_(has_strips) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<GridSampleTactic>(layer, target, each_, has_strips_);
  }

 private:
  static std::int64_t strip(const plan::Axes& result, bool has_strips) {
    return has_strips ? kStripColumns : result.spatial[2];
  }

  static Work work(const plan::Axes& result, std::int64_t each, bool has_strips) {
    constexpr std::int64_t kInstructionsOfAPoint = 100;
    constexpr std::int64_t kInstructionsOfASample = 15;
    const std::int64_t columns = round_up(result.spatial[2], strip(result, has_strips));
    return {ceil_div(result.channels, each) * result.spatial[0] * result.spatial[1] * columns,
            kInstructionsOfAPoint + each * kInstructionsOfASample};
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::Axes& result = layer.first_output().extent;
    const std::int64_t columns = strip(result, has_strips_);
    define_taps(*layer.as<plan::GridSample>(), source)
        .integer("kEach", each_)
        .size("kStrip", columns)
        .size("kStrips", ceil_div(result.spatial[2], columns));
  }

  std::int64_t each_;
  bool has_strips_;
};

Tactics grid_sample_tactics(const plan::Layer& layer, const Target& target) {
  const std::int64_t width = layer.first_output().extent.spatial[2];
  const bool has_strips = width % kStripColumns == 0 || width > 4 * kStripColumns;
  Tactics tactics;
  for (const std::int64_t each : {4, 8, 16})
    if (tactics.empty() || each <= layer.first_output().extent.channels)
      tactics.push_back(std::make_shared<GridSampleTactic>(layer, target, each, has_strips));
  return tactics;
}

class WeightedSamplesTactic final : public ElementTactic {
 public:
  /// A thread takes `each` channels.
  WeightedSamplesTactic(const plan::Layer& layer, const Target& target, std::int64_t each)
      : ElementTactic(kWeightedSamples, layer, target, work(layer, each),
                      formatted("channels={}", each)),
        each_(each) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<WeightedSamplesTactic>(layer, target, each_);
  }

 private:
  static Work work(const plan::Layer& layer, std::int64_t each) {
    constexpr std::int64_t kInstructionsOfAPoint = 40;
    constexpr std::int64_t kInstructionsOfASample = 16;
    const plan::Axes& result = layer.first_output().extent;
    const plan::View& weights =
        layer.head().operands[2 * layer.as<plan::WeightedSamples>()->levels - 1];
    return {result.channels * ceil_div(result.spatial[1], each) * result.spatial[2],
            weights.extent.spatial[2] * (kInstructionsOfAPoint + each * kInstructionsOfASample),
            128};
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::WeightedSamples& op = *layer.as<plan::WeightedSamples>();
    define_taps(op.sampling, source)
        .integer("kLevels", static_cast<int>(op.levels))
        .integer("kEach", each_);
  }

  std::int64_t each_;
};

Tactics weighted_samples_tactics(const plan::Layer& layer, const Target& target) {
  Tactics tactics;
  for (const std::int64_t each : {1, 2, 4})
    tactics.push_back(std::make_shared<WeightedSamplesTactic>(layer, target, each));
  return tactics;
}

class PoolRegionsTactic final : public ElementTactic {
 public:
  PoolRegionsTactic(const plan::Layer& layer, const Target& target)
      : ElementTactic(kPoolRegions, layer, target,
                      {elements_per_sample(layer.first_output()), 300}) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<PoolRegionsTactic>(layer, target);
  }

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

class FitFrameTactic final : public ElementTactic {
 public:
  FitFrameTactic(const plan::Layer& layer, const Target& target, std::int64_t rows)
      : ElementTactic(kFitFrame, layer, target, work(*layer.as<plan::FitFrame>(), rows),
                      formatted("rows={}", rows)),
        rows_(rows) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<FitFrameTactic>(layer, target, rows_);
  }

 private:
  static Work work(const plan::FitFrame& op, std::int64_t rows) {
    const auto taps = [](const FittedAxis& axis) {
      return ceil_div(2 * std::max(axis.length, axis.scaled), axis.scaled);
    };
    const std::int64_t frame_rows =
        taps(op.rows) + ceil_div((rows - 1) * op.rows.length, op.rows.scaled);
    const std::int64_t instructions_per_tap = is_nv12(op.pixels) ? 24 : 12;
    return {ceil_div(op.rows.result, rows) * op.columns.result,
            100 * rows + frame_rows * (instructions_per_tap * taps(op.columns) + 7 * rows), 128};
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::FitFrame& op = *layer.as<plan::FitFrame>();
    const YuvGains gains = yuv_gains(op.pixels);
    source.sizes("kLengths", {1, op.rows.length, op.columns.length})
        .sizes("kScaled", {1, op.rows.scaled, op.columns.scaled})
        .integer("kRows", rows_)
        .flag("kIsNv12", is_nv12(op.pixels))
        .flag("kReadsBgr", op.pixels == PixelFormat::bgr)
        .flag("kGivesBgr", op.channels == plan::FitFrame::Channels::bgr)
        .real("kBorder", kLetterboxGrey)
        .real("kLumaGain", gains.y)
        .real("kRedOfV", gains.red_v)
        .real("kGreenOfU", gains.green_u)
        .real("kGreenOfV", gains.green_v)
        .real("kBlueOfU", gains.blue_u)
        .real("kRedShare", kGreyShares[0])
        .real("kGreenShare", kGreyShares[1])
        .real("kBlueShare", kGreyShares[2]);
  }

  std::int64_t rows_;
};

Tactics fit_frame_tactics(const plan::Layer& layer, const Target& target) {
  Tactics found;
  for (const std::int64_t rows : {1, 2, 4})
    found.push_back(std::make_shared<FitFrameTactic>(layer, target, rows));
  return found;
}

}  // namespace

const Family kGridSample{"grid_sample", takes_only<plan::GridSample>, always_applies,
                         grid_sample_tactics};
const Family kWeightedSamples{"weighted_samples", takes_only<plan::WeightedSamples>, always_applies,
                              weighted_samples_tactics};
const Family kPoolRegions{"pool_regions", takes_only<plan::PoolRegions>, always_applies,
                          only_tactic<PoolRegionsTactic>};
const Family kFitFrame{"fit_frame", takes_only<plan::FitFrame>, always_applies, fit_frame_tactics};

}  // namespace qfuse::cuda
