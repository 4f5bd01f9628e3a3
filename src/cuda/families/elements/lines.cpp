// The host side of the families that go through lines in order.

#include <bit>

#include "cuda/families/elements/element_tactic.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kLargestBlock = 1024;

std::int64_t power_of_two(std::int64_t least) {
  return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(least)));
}

/// The lines of a layer's input along one axis.
struct InputLines {
  InputLines(const plan::Layer& layer, plan::Axis axis, const Target& target)
      : length(along(layer.input().extent, axis)),
        per_sample(elements_per_sample(layer.input()) / length),
        threads_to_fill_gpu(ceil_div(target.multiprocessors * kLargestBlock,
                                     per_sample * layer.input().extent.batch)) {}

  std::int64_t length;
  std::int64_t per_sample;
  std::int64_t threads_to_fill_gpu;  ///< For each line.
};

class ScatterTactic final : public ElementTactic {
 public:
  ScatterTactic(const plan::Layer& layer, const Target& target)
      : ScatterTactic(layer, target, best_segments(lines_of(layer, target))) {}

  ScatterTactic(const plan::Layer& layer, const Target& target, std::int64_t segments)
      : ElementTactic(kScatter, layer, target, work(layer, lines_of(layer, target), segments)),
        segments_(segments) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<ScatterTactic>(layer, target, segments_);
  }

 private:
  static InputLines lines_of(const plan::Layer& layer, const Target& target) {
    return {layer, layer.as<plan::Scatter>()->axis, target};
  }

  /// Each segment reads all indices again, so there are no more than fill the GPU.
  static std::int64_t best_segments(const InputLines& lines) {
    return ceil_div(lines.length, ceil_div(lines.length, lines.threads_to_fill_gpu));
  }

  static Work work(const plan::Layer& layer, const InputLines& lines, std::int64_t segments) {
    const std::int64_t updates = elements_per_sample(layer.head().operands[1]) / lines.per_sample;
    return {lines.per_sample * segments, 40 + 6 * (ceil_div(lines.length, segments) + updates)};
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::Scatter& scatter = *layer.as<plan::Scatter>();
    source.integer("kAxis", static_cast<int>(scatter.axis))
        .integer("kReduction", static_cast<int>(scatter.reduction))
        .size("kSegment", ceil_div(along(layer.input().extent, scatter.axis), segments_))
        .size("kSegments", segments_);
  }

  std::int64_t segments_;
};

bool rows_share_indices(const plan::Layer& layer) {
  return layer.head().operands[0].stride.spatial[2] == 0;
}

/// A block's share of a scatter: see segments.cuh.
struct Segments {
  static constexpr std::int64_t kMostPlaces = 12 << 10;  ///< They fill 48 KiB.

  /// If `like` is given, only the length of a segment follows from the layer.
  Segments(const plan::Layer& layer, const Target& target, const Segments* like = nullptr) {
    const plan::Scatter& scatter = *layer.as<plan::Scatter>();
    const plan::Axes& extent = layer.input().extent;
    const std::int64_t length = along(extent, scatter.axis);
    const std::int64_t width = scatter.axis == plan::kWidthAxis ? 1 : extent.spatial[2];
    const bool shares_indices = rows_share_indices(layer);
    const bool reduces_codes =
        scatter.reduction != graph::Scatter::Reduction::none && is_integer_code(layer.input().type);
    columns = shares_indices ? std::min(width, kLargestBlock)
                             : std::min<std::int64_t>(power_of_two(width), 32);
    run = shares_indices && width > 1 && !reduces_codes ? run_along_width(layer) : 1;
    if (like) {
      columns = like->columns;
      run = like->run;
    }
    const std::int64_t lines = shares_indices ? 1 : columns;
    const std::int64_t strips =
        elements_per_sample(layer.input()) / length / width * ceil_div(width, columns);
    // Each segment reads all indices again, so there are no more than fill the GPU.
    const std::int64_t wanted =
        like ? like->count : ceil_div(2 * target.multiprocessors, strips * extent.batch);
    places = std::min(ceil_div(length, wanted), kMostPlaces / lines);
    count = std::max(ceil_div(length, places), like ? like->count : 1);
    const std::int64_t items = places * columns / run;
    const std::int64_t indices = along(layer.head().operands[1].extent, scatter.axis) * lines;
    const std::int64_t block =
        like ? like->work.block
             : std::clamp<std::int64_t>(
                   power_of_two(std::max(std::max(items, indices) / 4, columns / run)), 32,
                   kLargestBlock);
    work = {strips * count * block, 60 + (8 * indices + 24 * items) / block, block};
  }

  std::int64_t count;  ///< In a line. With `like`, the last ones may be empty.
  std::int64_t places, columns, run;
  ElementTactic::Work work{};
};

template <const Family& kFamily>
class SegmentTactic final : public ElementTactic {
 public:
  SegmentTactic(const plan::Layer& layer, const Target& target)
      : SegmentTactic(layer, target, Segments(layer, target)) {}

  SegmentTactic(const plan::Layer& layer, const Target& target, const Segments& segments)
      : ElementTactic(kFamily, layer, target, segments.work),
        segments_(segments),
        shares_indices_(rows_share_indices(layer)) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    if (rows_share_indices(layer) != shares_indices_ || run_along_width(layer) % segments_.run != 0)
      return nullptr;
    return std::make_shared<SegmentTactic>(layer, target, Segments(layer, target, &segments_));
  }

 private:
  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::Scatter& scatter = *layer.as<plan::Scatter>();
    source.integer("kAxis", static_cast<int>(scatter.axis))
        .integer("kReduction", static_cast<int>(scatter.reduction))
        .integer("kMostPlaces", Segments::kMostPlaces)
        .size("kSegment", segments_.places)
        .size("kSegments", segments_.count)
        .size("kStrips", ceil_div(layer.input().extent.spatial[2], segments_.columns))
        .integer("kColumns", segments_.columns)
        .integer("kRun", segments_.run);
  }

  Segments segments_;
  bool shares_indices_;
};

template <bool kReduces>
bool takes_scatter(const plan::Layer& layer, const Target& /*target*/) {
  const auto* scatter = layer.as<plan::Scatter>();
  return scatter && (scatter->reduction != graph::Scatter::Reduction::none) == kReduces;
}

/// Every warp goes through its block's list, which pays only if that is a small part of the line's.
bool takes_scatter_of_rows(const plan::Layer& layer, const Target& target) {
  if (!takes_scatter<true>(layer, target)) return false;
  const plan::Axis axis = layer.as<plan::Scatter>()->axis;
  if (axis != plan::kWidthAxis && layer.input().extent.spatial[2] > 1)
    return rows_share_indices(layer);
  return 32 * Segments(layer, target).places <= along(layer.input().extent, axis);
}

class CumSumTactic final : public ElementTactic {
 public:
  CumSumTactic(const plan::Layer& layer, const Target& target)
      : CumSumTactic(layer, target, best_team(lines_of(layer, target))) {}

  CumSumTactic(const plan::Layer& layer, const Target& target, std::int64_t team)
      : ElementTactic(kCumSum, layer, target, work(lines_of(layer, target), team)), team_(team) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<CumSumTactic>(layer, target, team_);
  }

 private:
  static InputLines lines_of(const plan::Layer& layer, const Target& target) {
    return {layer, layer.as<plan::CumSum>()->axis, target};
  }

  static Work work(const InputLines& lines, std::int64_t team) {
    return {lines.per_sample * team, 100 + 12 * lines.length / team,
            std::max(kElementThreads, team)};
  }

  static std::int64_t best_team(const InputLines& lines) {
    constexpr std::int64_t kShortestRun = 8;
    return power_of_two(
        std::min({lines.length / kShortestRun, lines.threads_to_fill_gpu, kLargestBlock}));
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::CumSum& sum = *layer.as<plan::CumSum>();
    source.integer("kAxis", static_cast<int>(sum.axis))
        .flag("kExclusive", sum.exclusive)
        .flag("kReverse", sum.reverse)
        .integer("kTeam", team_)
        .size("kSteps", ceil_div(along(layer.input().extent, sum.axis), team_));
  }

  std::int64_t team_;
};

class PositionsTactic final : public ElementTactic {
 public:
  PositionsTactic(const plan::Layer& layer, const Target& target)
      : ElementTactic(kPositions, layer, target, {elements_per_sample(layer.first_output()), 200}) {
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<PositionsTactic>(layer, target);
  }

 private:
  void define(const plan::Layer&, KernelSource&) const override {}
};

class SuppressTactic final : public ElementTactic {
 public:
  SuppressTactic(const plan::Layer& layer, const Target& target)
      : SuppressTactic(layer, target, best_block(layer.input().extent)) {}

  SuppressTactic(const plan::Layer& layer, const Target& target, std::int64_t block)
      : ElementTactic(kSuppress, layer, target, work(layer.input().extent, block)), block_(block) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<SuppressTactic>(layer, target, block_);
  }

 private:
  static std::int64_t best_block(const plan::Axes& scores) {
    return std::clamp<std::int64_t>(power_of_two(scores.spatial[2] / 8), 32, kLargestBlock);
  }

  static Work work(const plan::Axes& scores, std::int64_t block) {
    return {scores.channels * block, 3000 + 20 * scores.spatial[2] / block, block};
  }

  void define(const plan::Layer&, KernelSource&) const override {}

  std::int64_t block_;
};

}  // namespace

const Family kOverwrite{"overwrite", takes_scatter<false>, always_applies,
                        only_tactic<SegmentTactic<kOverwrite>>};
const Family kScatterRows{"scatter_rows", takes_scatter_of_rows, always_applies,
                          only_tactic<SegmentTactic<kScatterRows>>};
const Family kScatter{"scatter", takes_scatter<true>, always_applies, only_tactic<ScatterTactic>};
const Family kCumSum{"cumsum", takes_only<plan::CumSum>, always_applies, only_tactic<CumSumTactic>};
const Family kPositions{"positions", takes_only<plan::Positions>, always_applies,
                        only_tactic<PositionsTactic>};
const Family kSuppress{"suppress", takes_only<plan::Suppress>, always_applies,
                       only_tactic<SuppressTactic>};

}  // namespace qfuse::cuda
