// The host side of the families for gathers, integers and rankings.

#include <algorithm>
#include <bit>

#include "cuda/families/elements/element_tactic.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

class GatherTactic final : public ElementTactic {
 public:
  GatherTactic(const plan::Layer& layer, const Target& target)
      : ElementTactic(kGather, layer, target,
                      {elements_per_sample(layer.first_output()) / run_along_width(layer),
                       34 + 6 * run_along_width(layer)}) {}

 private:
  void define(const plan::Layer& layer, KernelSource& source) const override {
    const plan::Axis axis = std::get<plan::Gather>(layer.head().operation).indexed_axis.value_or(0);
    source.integer("kIndexedAxis", static_cast<int>(axis)).integer("kRun", run_along_width(layer));
  }
};

class IntegersTactic final : public ElementTactic {
 public:
  IntegersTactic(const plan::Layer& layer, const Target& target)
      : ElementTactic(kIntegers, layer, target, {elements_per_sample(layer.first_output())}) {}

 private:
  void define(const plan::Layer& layer, KernelSource& source) const override {
    source.integer("kFunction",
                   static_cast<int>(std::get<plan::Integers>(layer.head().operation).function));
  }
};

class IntegerRowsTactic final : public ElementTactic {
 public:
  IntegerRowsTactic(const plan::Layer& layer, const Target& target)
      : ElementTactic(kIntegerRows, layer, target,
                      {elements_per_sample(layer.first_output()) * team(layer),
                       60 + 20 * length(layer) / team(layer)}) {}

 private:
  static std::int64_t length(const plan::Layer& layer) {
    return elements_per_sample(layer.input()) / elements_per_sample(layer.first_output());
  }

  static std::int64_t team(const plan::Layer& layer) {
    constexpr std::int64_t kElementsOfAThread = 16;
    return std::min<std::int64_t>(
        kElementThreads, static_cast<std::int64_t>(
                             std::bit_ceil<std::uint64_t>(length(layer) / kElementsOfAThread)));
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const auto& rows = std::get<plan::Reduction>(layer.head().operation);
    source.integer("kKindNumber", static_cast<int>(rows.kind))
        .integer("kFinish", static_cast<int>(rows.finish))
        .integers("kDivisors", {&rows.divisor, 1})
        .integer("kTeam", team(layer));
  }
};

class RankingTactic final : public ElementTactic {
 public:
  RankingTactic(const plan::Layer& layer, const Target& target)
      : ElementTactic(kRanking, layer, target, work(layer)) {}

 private:
  /// Beyond this, comparing each element with its whole row is slower than a selection.
  static constexpr std::int64_t kLongestShortRow = 64;

  static std::int64_t length(const plan::Layer& layer) {
    return along(layer.input().extent, std::get<plan::Ranking>(layer.head().operation).axis);
  }

  static Work work(const plan::Layer& layer) {
    const std::int64_t elements = elements_per_sample(layer.input());
    if (length(layer) <= kLongestShortRow) return {elements, 40 + 10 * length(layer)};
    const auto wanted = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(length(layer) / 4));
    const std::int64_t block = std::clamp<std::int64_t>(wanted, 32, 1024);
    return {elements / length(layer) * block, 400 + 80 * ceil_div(length(layer), block), block};
  }

  void define(const plan::Layer& layer, KernelSource& source) const override {
    const auto& ranking = std::get<plan::Ranking>(layer.head().operation);
    source.integer("kAxis", static_cast<int>(ranking.axis))
        .flag("kDescending", ranking.descending)
        .flag("kGivesIndices", ranking.gives_indices)
        .flag("kBlockPerRow", length(layer) > kLongestShortRow);
  }

  std::vector<float> parameters(const plan::Layer& layer) const override {
    const plan::Decoding& decoding = std::get<plan::Ranking>(layer.head().operation).decoding;
    return {decoding.scale, static_cast<float>(decoding.zero_point)};
  }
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
