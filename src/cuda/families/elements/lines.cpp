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
      : ScatterTactic(layer, target, {layer, layer.as<plan::Scatter>()->axis, target}) {}

 private:
  ScatterTactic(const plan::Layer& layer, const Target& target, const InputLines& lines)
      : ElementTactic(kScatter, layer, target, work(layer, lines)), segment_(segment(lines)) {}

  /// Each segment reads all indices again, so there are no more than fill the GPU.
  static std::int64_t segment(const InputLines& lines) {
    return ceil_div(lines.length, lines.threads_to_fill_gpu);
  }

  static Work work(const plan::Layer& layer, const InputLines& lines) {
    const std::int64_t updates = elements_per_sample(layer.head().operands[1]) / lines.per_sample;
    return {lines.per_sample * ceil_div(lines.length, segment(lines)),
            40 + 6 * (segment(lines) + updates)};
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::Scatter& scatter = *layer.as<plan::Scatter>();
    source.integer("kAxis", static_cast<int>(scatter.axis))
        .integer("kReduction", static_cast<int>(scatter.reduction))
        .integer("kSegment", segment_);
  }

  std::int64_t segment_;
};

class CumSumTactic final : public ElementTactic {
 public:
  CumSumTactic(const plan::Layer& layer, const Target& target)
      : CumSumTactic(layer, target, {layer, layer.as<plan::CumSum>()->axis, target}) {}

 private:
  CumSumTactic(const plan::Layer& layer, const Target& target, const InputLines& lines)
      : ElementTactic(kCumSum, layer, target,
                      {lines.per_sample * team(lines), 100 + 12 * lines.length / team(lines),
                       std::max(kElementThreads, team(lines))}),
        team_(team(lines)) {}

  static std::int64_t team(const InputLines& lines) {
    constexpr std::int64_t kShortestRun = 8;
    return power_of_two(
        std::min({lines.length / kShortestRun, lines.threads_to_fill_gpu, kLargestBlock}));
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::CumSum& sum = *layer.as<plan::CumSum>();
    source.integer("kAxis", static_cast<int>(sum.axis))
        .flag("kExclusive", sum.exclusive)
        .flag("kReverse", sum.reverse)
        .integer("kTeam", team_);
  }

  std::int64_t team_;
};

class PositionsTactic final : public ElementTactic {
 public:
  PositionsTactic(const plan::Layer& layer, const Target& target)
      : ElementTactic(kPositions, layer, target, {elements_per_sample(layer.first_output()), 200}) {
  }

 private:
  void define(const plan::Layer&, KernelSource&) const override {}
};

class SuppressTactic final : public ElementTactic {
 public:
  SuppressTactic(const plan::Layer& layer, const Target& target)
      : ElementTactic(kSuppress, layer, target, work(layer.input().extent)) {}

 private:
  static Work work(const plan::Axes& scores) {
    const std::int64_t boxes = scores.spatial[2];
    const std::int64_t block = std::clamp<std::int64_t>(power_of_two(boxes / 8), 32, kLargestBlock);
    return {scores.channels * block, 3000 + 20 * boxes / block, block};
  }

  void define(const plan::Layer&, KernelSource&) const override {}
};

}  // namespace

const Family kScatter{"scatter", takes_only<plan::Scatter>, always_applies,
                      only_tactic<ScatterTactic>};
const Family kCumSum{"cumsum", takes_only<plan::CumSum>, always_applies, only_tactic<CumSumTactic>};
const Family kPositions{"positions", takes_only<plan::Positions>, always_applies,
                        only_tactic<PositionsTactic>};
const Family kSuppress{"suppress", takes_only<plan::Suppress>, always_applies,
                       only_tactic<SuppressTactic>};

}  // namespace qfuse::cuda
