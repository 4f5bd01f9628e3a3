#include "cuda/families/families.h"

#include <algorithm>

#include "cuda/families/paired_pixels.h"
#include "cuda/jit/lookups.h"

namespace qfuse::cuda {
namespace {

const Family* general_family(const plan::Layer& layer, const Target& target) {
  for (const Family* family : kGeneralFamilies)
    if (family->takes(layer, target) && family->applies(layer, target)) return family;
  return nullptr;
}

Target beside_lookups(const plan::Layer& layer, Target target) {
  target.static_shared_bytes = shared_bytes_for_lookups(layer);
  return target;
}

const Family& family_of(const Tactic& tactic) {
  const auto* fast = std::ranges::find(kFastFamilies, tactic.family(), &Family::name);
  return fast != kFastFamilies.end()
             ? **fast
             : **std::ranges::find(kGeneralFamilies, tactic.family(), &Family::name);
}

}  // namespace

Candidates find_candidates(const plan::Layer& layer, const Target& whole) {
  const Target target = beside_lookups(layer, whole);
  Candidates found;
  for (const Family* family : kFastFamilies) {
    if (!family->takes(layer, target)) continue;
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
    const Tactics paired = paired_pixel_tactics(layer, target);
    found.tactics.insert(found.tactics.end(), paired.begin(), paired.end());
    found.note.clear();
    found.remedy.clear();
  } else if (const Family* general = general_family(layer, target)) {
    found.tactics = general->tactics(layer, target);
    if (!found.note.empty() && found.remedy.empty())
      found.remedy = "change the layer so that it meets one of these needs";
  }
  if (found.tactics.empty() && found.note.empty()) found.note = "no kernel family applies";
  std::ranges::stable_sort(found.tactics, {}, &Tactic::estimate_us);
  return found;
}

std::shared_ptr<const Tactic> resize(const Tactic& tactic, const plan::Layer& layer,
                                     const Target& target) {
  const Family& family = family_of(tactic);
  const bool applies =
      tactic.rearranges_layer() || (family.takes(layer, target) && family.applies(layer, target));
  return applies ? tactic.resized(layer, beside_lookups(layer, target)) : nullptr;
}

std::shared_ptr<const Tactic> plain_tactic(const plan::Layer& layer, const Target& target) {
  const Family* family = kPooling.takes(layer, target) ? &kPooling : general_family(layer, target);
  return family ? family->tactics(layer, target).front() : nullptr;
}

}  // namespace qfuse::cuda
