#include "cuda/tune/shortlist.h"

#include <algorithm>
#include <map>
#include <utility>

namespace qfuse::cuda {
namespace {

/// Compiling costs the same for every layer, while a short one has less to gain.
std::size_t places_for(double estimate_us) {
  constexpr double kPlacesPerMicrosecond = 2;
  constexpr double kFewestPlaces = 10;
  constexpr double kMostPlaces = 24;
  return static_cast<std::size_t>(
      std::clamp(kPlacesPerMicrosecond * estimate_us, kFewestPlaces, kMostPlaces));
}

/// The cost model compares families, and kinds of cores, less well than the tactics of one. So each
/// that it puts within reach has some places of its own.
Tactics all_with_a_chance(const Candidates& candidates) {
  constexpr int kPlacesPerFamily = 3;
  constexpr double kReach = 1.5;  // Times the best estimate.
  Tactics found;
  std::map<std::pair<std::string_view, bool>, int> places;
  for (const auto& tactic : candidates.tactics) {
    const double best_us = candidates.tactics.front()->estimate_us();
    const bool within_reach = tactic->estimate_us() < kReach * best_us;
    const int taken = places[{tactic->family(), tactic->changes_cores()}]++;
    if (found.size() < places_for(best_us) || (within_reach && taken < kPlacesPerFamily))
      found.push_back(tactic);
  }
  return found;
}

}  // namespace

Tactics shortlist(const Candidates& candidates, Effort effort, int repeats) {
  Tactics found = all_with_a_chance(candidates);
  if (effort == Effort::quick && repeats > 0) found.resize(std::min<std::size_t>(found.size(), 2));
  return found;
}

}  // namespace qfuse::cuda
