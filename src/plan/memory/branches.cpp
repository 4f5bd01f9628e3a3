#include "plan/memory/branches.h"

#include <algorithm>
#include <optional>
#include <set>

#include "plan/ir/overlap.h"
#include "plan/ir/walk.h"
#include "plan/memory/in_place.h"

namespace qfuse::plan {
namespace {

struct Use {
  std::size_t layer;
  View view;
  bool writes;
};

/// Of the same memory, which different buffers have only if one overwrites the other.
bool conflict(const Use& a, const Use& b) {
  return (a.writes || b.writes) && (a.view.buffer != b.view.buffer || may_overlap(a.view, b.view));
}

std::vector<Use> uses_of(const Plan& plan, std::size_t index) {
  const Layer& layer = plan.layers[index];
  std::vector<Use> uses{{index, layer.input(), false}};
  for (const View& operand : layer.operands()) uses.push_back({index, operand, false});
  for (const View& output : layer.outputs()) uses.push_back({index, output, true});
  return uses;
}

using LatestFirst = std::set<std::size_t, std::greater<>>;

/// Those of the layers that none of the others waits for.
std::vector<std::size_t> without_implied(const LatestFirst& layers, const Precedence& precedence) {
  std::vector<std::size_t> kept;
  for (const std::size_t each : layers)
    if (std::ranges::none_of(kept,
                             [&](std::size_t later) { return precedence.follows(later, each); }))
      kept.push_back(each);
  return kept;
}

}  // namespace

Precedence::Precedence(const Prerequisites& prerequisites) {
  for (const std::vector<std::size_t>& own : prerequisites) add(own);
}

void Precedence::add(std::span<const std::size_t> prerequisites) {
  std::vector<bool> own(follows_.size());
  for (const std::size_t direct : prerequisites) {
    own[direct] = true;
    for (std::size_t earlier = 0; earlier < direct; ++earlier)
      if (follows_[direct][earlier]) own[earlier] = true;
  }
  follows_.push_back(std::move(own));
}

Branches find_branches(const Plan& plan, std::span<const double> microseconds, double long_us) {
  const std::vector<BufferId> overwritten = find_overwritten_operands(plan);
  const auto memory_of = [&](BufferId buffer) {
    while (overwritten[buffer] != buffer) buffer = overwritten[buffer];
    return buffer;
  };

  Branches found;
  Precedence precedence;
  std::vector<std::vector<Use>> earlier_uses(plan.buffers.size());
  std::vector<double> ends;
  std::optional<std::size_t> last_long;
  for (std::size_t layer = 0; layer < plan.layers.size(); ++layer) {
    LatestFirst needed;
    const std::vector<Use> uses = uses_of(plan, layer);
    for (const Use& use : uses)
      for (const Use& earlier : earlier_uses[memory_of(use.view.buffer)])
        if (conflict(earlier, use)) needed.insert(earlier.layer);
    for (const Use& use : uses) earlier_uses[memory_of(use.view.buffer)].push_back(use);
    if (microseconds[layer] > long_us) {
      if (last_long) needed.insert(*last_long);
      last_long = layer;
    }

    std::vector<std::size_t>& direct =
        found.prerequisites.emplace_back(without_implied(needed, precedence));
    // One that waits for several cannot start early anyway. So it may as well wait for those that
    // have long ended, which frees their memory for the layers after it.
    if (direct.size() > 1) {
      double start = 0;
      for (const std::size_t each : direct) start = std::max(start, ends[each]);
      for (std::size_t earlier = 0; earlier < layer; ++earlier)
        if (ends[earlier] + long_us < start) needed.insert(earlier);
      direct = without_implied(needed, precedence);
    }
    std::ranges::stable_sort(direct, std::greater{}, [&](std::size_t each) { return ends[each]; });
    precedence.add(direct);
    ends.push_back((direct.empty() ? 0 : ends[direct.front()]) + microseconds[layer]);
    found.critical_path_us = std::max(found.critical_path_us, ends.back());
  }
  return found;
}

}  // namespace qfuse::plan
