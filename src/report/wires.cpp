#include "report/wires.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "plan/ir/overlap.h"

namespace qfuse::report {
namespace {

/// Follows the cards from top to bottom, and joins each read to the writes that it sees.
class Tracer {
 public:
  explicit Tracer(const std::vector<Card>& cards) : from_above(cards.size()), cards_(cards) {
    for (std::size_t card = 0; card < cards.size(); ++card)
      for (std::size_t index = 0; index < cards[card].sections.size(); ++index) {
        const Section& section = cards[card].sections[index];
        for (const plan::View& view : section.reads) read({card, index, false}, view);
        for (const plan::View& view : section.writes)
          writes_[view.buffer].emplace_back(Stop{card, index, true}, &view);
      }
  }

  struct Route {
    plan::View tensor;
    std::set<Stop> stops;
  };

  std::vector<std::vector<plan::View>> from_above;
  std::map<plan::BufferId, Route> routes;

 private:
  bool touch(const Stop& upper, const Stop& lower) const {
    return upper.card + 1 == lower.card && lower.section == 0 &&
           upper.section + 1 == cards_[upper.card].sections.size();
  }

  void read(const Stop& reader, const plan::View& view) {
    for (const auto& [writer, written] : writes_[view.buffer]) {
      if (!plan::may_overlap(*written, view)) continue;
      std::vector<plan::View>& handed = from_above[reader.card];
      if (!touch(writer, reader))
        routes.try_emplace(view.buffer, Route{*written})
            .first->second.stops.insert({writer, reader});
      else if (std::ranges::count(handed, view.buffer, &plan::View::buffer) == 0)
        handed.push_back(*written);
    }
  }

  const std::vector<Card>& cards_;
  std::map<plan::BufferId, std::vector<std::pair<Stop, const plan::View*>>> writes_;
};

/// Short wires get the inner lanes, so that few cross. Returns the number of lanes.
std::size_t assign_lanes(std::vector<Wire>& wires) {
  std::ranges::stable_sort(
      wires, {}, [](const Wire& wire) { return wire.stops.back().card - wire.stops.front().card; });
  std::vector<std::vector<const Wire*>> lanes;
  for (Wire& wire : wires) {
    const auto meets_it = [&](const Wire* other) {
      return other->stops.front() <= wire.stops.back() && wire.stops.front() <= other->stops.back();
    };
    while (wire.lane < lanes.size() && std::ranges::any_of(lanes[wire.lane], meets_it)) ++wire.lane;
    if (wire.lane == lanes.size()) lanes.emplace_back();
    lanes[wire.lane].push_back(&wire);
  }
  return lanes.size();
}

}  // namespace

Wiring wiring_of(const std::vector<Card>& cards) {
  Tracer tracer(cards);
  Wiring wiring{.from_above = std::move(tracer.from_above)};
  for (const auto& [buffer, route] : tracer.routes)
    wiring.wires.push_back({route.tensor, {route.stops.begin(), route.stops.end()}});
  wiring.lanes = assign_lanes(wiring.wires);
  return wiring;
}

}  // namespace qfuse::report
