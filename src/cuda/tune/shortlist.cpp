#include "cuda/tune/shortlist.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <utility>

#include "cuda/tune/fitted_order.h"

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

/// The cost model compares families, and their variants, less well than the tactics of one. So each
/// that it puts within reach has some places of its own.
Tactics all_with_a_chance(const Candidates& candidates) {
  constexpr int kPlacesPerFamily = 3;
  constexpr double kReach = 1.5;  // Times the best estimate.
  Tactics found;
  std::map<std::pair<std::string_view, bool>, int> places;
  for (const auto& tactic : candidates.tactics) {
    const double best_us = candidates.tactics.front()->estimate_us();
    const bool within_reach = tactic->estimate_us() < kReach * best_us;
    const int taken = places[{tactic->family(), tactic->is_variant()}]++;
    if (found.size() < places_for(best_us) || (within_reach && taken < kPlacesPerFamily))
      found.push_back(tactic);
  }
  return found;
}

/// What a faster tactic can gain grows with the network's time in such layers, and each further
/// one gains less. A network of many layers thus gets fewer for each.
std::size_t normal_places(double share) {
  constexpr double kPlacesOfAnyLayer = 1;
  constexpr double kPlacesPerRootOfShare = 15;
  return std::clamp(std::lround(kPlacesOfAnyLayer + kPlacesPerRootOfShare * std::sqrt(share)), 2L,
                    8L);
}

}  // namespace

Tactics shortlist(const Candidates& candidates, const Target& target, Effort effort, double share) {
  Tactics found = all_with_a_chance(candidates);
  if (found.empty() || effort == Effort::exhaustive) return found;
  const bool is_fitted = target.sm == 90;
  if (is_fitted) sort_by_fitted_times(found);
  // An order that no timings have corrected deserves less trust.
  const std::size_t doubt = is_fitted ? 1 : 2;
  const std::size_t places = effort == Effort::none    ? 1
                             : effort == Effort::quick ? 2
                                                       : doubt * normal_places(share);
  found.resize(std::min(found.size(), places));
  return found;
}

}  // namespace qfuse::cuda
