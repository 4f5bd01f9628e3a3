#include "cuda/kernels/families.h"

#include <algorithm>

#include "core/overloaded.h"

namespace qfuse::cuda {
namespace {

struct Lineup {
  std::vector<const Family*> fast;
  const Family* general;  ///< Null where the plan has another form to fall back on.
};

Lineup lineup_for(const plan::Layer& layer) {
  return std::visit(
      Overloaded{
          [](const plan::Convolution&) {
            return Lineup{{&kImplicitGemm, &kWindow, &kStem, &kDepthwise, &kPlanar}, &kGeneral};
          },
          [](const plan::Parallel&) {
            return Lineup{{&kImplicitGemm, &kWindow}, &kGeneral};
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
          [](const plan::Reduction&) {
            return Lineup{{&kReduction}, nullptr};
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
  const Lineup lineup = lineup_for(layer);
  Candidates found;
  for (const Family* family : lineup.fast) {
    const Verdict verdict = family->applies(layer, target);
    const Tactics tactics = verdict ? family->tactics(layer, target) : Tactics{};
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

}  // namespace qfuse::cuda
