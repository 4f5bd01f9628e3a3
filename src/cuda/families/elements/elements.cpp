// The host side of the families for gathers, integers and rankings.

#include <algorithm>
#include <bit>
#include <optional>

#include "cuda/families/elements/element_tactic.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

class GatherTactic final : public ElementTactic {
 public:
  GatherTactic(const plan::Layer& layer, const Target& target)
      : GatherTactic(layer, target, run_along_width(layer)) {}

  GatherTactic(const plan::Layer& layer, const Target& target, std::int64_t run)
      : ElementTactic(kGather, layer, target,
                      {elements_per_sample(layer.first_output()) / run, 34 + 6 * run}),
        run_(run) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    if (run_along_width(layer) % run_ != 0) return nullptr;
    return std::make_shared<GatherTactic>(layer, target, run_);
  }

 private:
  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::Axis axis = std::get<plan::Gather>(layer.head().operation).indexed_axis.value_or(0);
    source.integer("kIndexedAxis", static_cast<int>(axis))
        .integer("kRun", run_)
        .size("kRunsInRow", layer.first_output().extent.spatial[2] / run_);
  }

  std::int64_t run_;
};

class IntegersTactic final : public ElementTactic {
 public:
  IntegersTactic(const plan::Layer& layer, const Target& target)
      : ElementTactic(kIntegers, layer, target, {elements_per_sample(layer.first_output())}) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<IntegersTactic>(layer, target);
  }

 private:
  void define(const plan::Layer& layer, KernelSource& source) const override {
    source.integer("kFunction",
                   static_cast<int>(std::get<plan::Integers>(layer.head().operation).function));
  }
};

class IntegerRowsTactic final : public ElementTactic {
 public:
  IntegerRowsTactic(const plan::Layer& layer, const Target& target)
      : IntegerRowsTactic(layer, target, best_team(layer)) {}

  IntegerRowsTactic(const plan::Layer& layer, const Target& target, std::int64_t team)
      : ElementTactic(
            kIntegerRows, layer, target,
            {elements_per_sample(layer.first_output()) * team, 60 + 20 * length(layer) / team}),
        team_(team) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<IntegerRowsTactic>(layer, target, team_);
  }

 private:
  static std::int64_t length(const plan::Layer& layer) {
    return elements_per_sample(layer.input()) / elements_per_sample(layer.first_output());
  }

  static std::int64_t best_team(const plan::Layer& layer) {
    constexpr std::int64_t kElementsOfAThread = 16;
    return std::min<std::int64_t>(
        kElementThreads, static_cast<std::int64_t>(
                             std::bit_ceil<std::uint64_t>(length(layer) / kElementsOfAThread)));
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const auto& rows = std::get<plan::Reduction>(layer.head().operation);
    plan::Spatial pixels = layer.input().extent.spatial;
    for (std::size_t axis = 0; axis < pixels.size(); ++axis)
      pixels[axis] /= layer.first_output().extent.spatial[axis];
    source.integer("kKindNumber", static_cast<int>(rows.kind))
        .integer("kFinish", static_cast<int>(rows.finish))
        .offsets("kDivisors", {&rows.divisor, 1})
        .sizes("kRowPixels", pixels)
        .integer("kTeam", team_);
  }

  std::int64_t team_;
};

class RankingTactic final : public ElementTactic {
 public:
  RankingTactic(const plan::Layer& layer, const Target& target)
      : RankingTactic(layer, target, best_team(layer)) {}

  /// `team` is the size of a row's block, if it has one.
  RankingTactic(const plan::Layer& layer, const Target& target, std::optional<std::int64_t> team)
      : ElementTactic(kRanking, layer, target, work(layer, team)), team_(team) {}

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    if (!team_ && length(layer) > kLongestShortRow) return nullptr;
    return std::make_shared<RankingTactic>(layer, target, team_);
  }

 private:
  /// Beyond this, comparing each element with its whole row is slower than a selection.
  static constexpr std::int64_t kLongestShortRow = 64;

  static std::int64_t length(const plan::Layer& layer) {
    return along(layer.input().extent, std::get<plan::Ranking>(layer.head().operation).axis);
  }

  static std::optional<std::int64_t> best_team(const plan::Layer& layer) {
    if (length(layer) <= kLongestShortRow) return std::nullopt;
    const auto wanted = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(length(layer) / 4));
    return std::clamp<std::int64_t>(wanted, 32, 1024);
  }

  static Work work(const plan::Layer& layer, std::optional<std::int64_t> team) {
    const std::int64_t elements = elements_per_sample(layer.input());
    if (!team) return {elements, 40 + 10 * length(layer)};
    return {elements / length(layer) * *team, 400 + 80 * ceil_div(length(layer), *team), *team};
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const auto& ranking = std::get<plan::Ranking>(layer.head().operation);
    source.integer("kAxis", static_cast<int>(ranking.axis))
        .flag("kDescending", ranking.descending)
        .flag("kGivesIndices", ranking.gives_indices)
        .flag("kBlockPerRow", team_.has_value());
  }

  std::vector<float> parameters(const plan::Layer& layer) const override {
    const plan::Decoding& decoding = std::get<plan::Ranking>(layer.head().operation).decoding;
    return {decoding.scale, static_cast<float>(decoding.zero_point)};
  }

  std::optional<std::int64_t> team_;
};

bool takes_integer_rows(const plan::Layer& layer, const Target&) {
  return layer.as<plan::Reduction>() && plan::is_long_integer(layer.input().type);
}

}  // namespace

const Family kGather{"gather", takes_only<plan::Gather>, always_applies, only_tactic<GatherTactic>};
const Family kIntegers{"integers", takes_only<plan::Integers>, always_applies,
                       only_tactic<IntegersTactic>};
const Family kIntegerRows{"integer_rows", takes_integer_rows, always_applies,
                          only_tactic<IntegerRowsTactic>};
const Family kRanking{"ranking", takes_only<plan::Ranking>, always_applies,
                      only_tactic<RankingTactic>};

}  // namespace qfuse::cuda
