#include "cuda/families/families.h"

#include <algorithm>
#include <utility>

#include "core/overloaded.h"
#include "cuda/device/fragments/multiplier.h"
#include "plan/ir/branches.h"

namespace qfuse::cuda {
namespace {

struct Lineup {
  std::vector<const Family*> fast;
  const Family* general;  ///< Null where the plan has another form to fall back on.
};

/// The families for dense and grouped convolutions on the best cores that multiply this one, then
/// `others`.
Lineup convolution_lineup(const plan::Convolution& conv, const Target& target,
                          std::vector<const Family*> others) {
  if (conv.gathers_moments) return {{&kImplicitGemm, &kWindow, &kStem}, nullptr};
  if (conv.gathers_sums) return {{&kDepthwise}, nullptr};
  if (!conv.channel_zero_points.empty()) return {{&kDepthwise}, &kGeneral};
  if (!runs_on_tensor_cores(conv, target))
    others.insert(others.begin(), &kCudaCores);
  else if (target.sm == 90)
    others.insert(others.begin(), {&kImplicitGemm, &kWindow});
  else
    others.insert(others.begin(), &kMma);
  return {std::move(others), &kGeneral};
}

Lineup lineup_for(const plan::Layer& layer, const Target& target) {
  return std::visit(
      Overloaded{[&](const plan::Convolution& conv) {
                   return convolution_lineup(conv, target, {&kStem, &kDepthwise, &kPlanar});
                 },
                 [&](const plan::Parallel&) {
                   return convolution_lineup(plan::geometry_of(layer), target, {});
                 },
                 [](const plan::Chain&) {
                   return Lineup{{&kChain}, nullptr};
                 },
                 [](const plan::Pooling&) {
                   return Lineup{{&kGlobalPool, &kPooling}, nullptr};
                 },
                 [](const plan::Excitation&) {
                   return Lineup{{&kExcitation}, nullptr};
                 },
                 [](const plan::Pointwise&) {
                   return Lineup{{}, &kPointwise};
                 },
                 [&](const plan::Reduction&) {
                   return Lineup{
                       {plan::is_long_integer(layer.input.type) ? &kIntegerRows : &kReduction},
                       nullptr};
                 },
                 [](const plan::Ranking&) {
                   return Lineup{{&kRanking}, nullptr};
                 },
                 [](const plan::Gather&) {
                   return Lineup{{&kGather}, nullptr};
                 },
                 [](const plan::MatrixProduct&) {
                   return Lineup{{&kMatrixProduct}, nullptr};
                 },
                 [](const plan::Integers&) {
                   return Lineup{{&kIntegers}, nullptr};
                 },
                 [](const plan::Pyramid&) {
                   return Lineup{{&kPyramid}, nullptr};
                 },
                 [](const plan::Resampling&) {
                   return Lineup{{&kResampling}, nullptr};
                 },
                 [](const plan::Separable&) {
                   return Lineup{{&kSeparable}, nullptr};
                 }},
      layer.operation);
}

}  // namespace

Candidates find_candidates(const plan::Layer& layer, const Target& target) {
  const Lineup lineup = lineup_for(layer, target);
  Candidates found;
  for (const Family* family : lineup.fast) {
    const Verdict verdict = family->applies(layer, target);
    Tactics tactics = verdict ? family->tactics(layer, target) : Tactics{};
    std::erase_if(tactics, [&](const auto& tactic) {
      return tactic->grid(layer, 1).filter_tiles > Grid::kMostFilterTiles;
    });
    found.tactics.insert(found.tactics.end(), tactics.begin(), tactics.end());
    const std::string reason = verdict ? "has no tile that fits" : verdict.refusal;
    if (found.note.find(reason) == std::string::npos)
      found.note += formatted("{}{} {}", found.note.empty() ? "" : "; ", family->name, reason);
    if (found.remedy.empty()) found.remedy = verdict.remedy;
  }
  if (!found.tactics.empty()) {
    found.note.clear();
    found.remedy.clear();
  } else if (lineup.general && lineup.general->applies(layer, target)) {
    found.tactics = lineup.general->tactics(layer, target);
    if (!found.note.empty() && found.remedy.empty())
      found.remedy = "change the layer so that it meets one of these needs";
  }
  if (found.tactics.empty() && found.note.empty()) found.note = "no kernel family applies";
  std::ranges::stable_sort(found.tactics, {}, &Tactic::estimate_us);
  return found;
}

std::shared_ptr<const Tactic> plain_tactic(const plan::Layer& layer, const Target& target) {
  const Family* family = std::holds_alternative<plan::Pooling>(layer.operation)
                             ? &kPooling
                             : lineup_for(layer, target).general;
  return family && family->applies(layer, target) ? family->tactics(layer, target).front()
                                                  : nullptr;
}

}  // namespace qfuse::cuda
