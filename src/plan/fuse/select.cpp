#include "plan/fuse/select.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <span>
#include <unordered_set>
#include <utility>

#include "plan/fuse/parallel.h"
#include "plan/fuse/patterns.h"
#include "plan/fuse/priced_match.h"
#include "plan/ir/walk.h"

namespace qfuse::plan {
namespace {

std::size_t first_layer(const Match& match) {
  return match.only_delays ? match.position : std::ranges::min(match.layers);
}
std::size_t last_layer(const Match& match) { return std::ranges::max(match.layers); }

/// A delayed layer lies outside its match's stretch, and so perhaps in an earlier match.
std::vector<const PricedMatch*> without_shared_layers(std::span<const PricedMatch* const> offers) {
  std::vector<const PricedMatch*> kept;
  std::set<std::size_t> used;
  for (const PricedMatch* offer : offers) {
    if (used.contains(offer->match().layers.front())) continue;
    used.insert(offer->match().layers.begin(), offer->match().layers.end());
    kept.push_back(offer);
  }
  return kept;
}

/// A match moves its layers past those between them, which must therefore stay where they are. So
/// this takes the matches that save the most among those whose stretches of the plan do not meet.
std::vector<const PricedMatch*> most_saving(std::vector<const PricedMatch*> offers) {
  // Makes a fusion at an equal price worth taking.
  constexpr double kLeastSavingUs = 1e-6;
  const auto end_of = [](const PricedMatch* offer) { return last_layer(offer->match()); };
  std::ranges::stable_sort(offers, {}, end_of);
  const auto ending_before = [&](const PricedMatch* offer) -> std::size_t {
    return std::ranges::lower_bound(offers, first_layer(offer->match()), {}, end_of) -
           offers.begin();
  };

  std::vector<double> most{0};  // That the first so many offers can save.
  for (const PricedMatch* offer : offers)
    most.push_back(std::max(
        most.back(), most[ending_before(offer)] + offer->saved_microseconds() + kLeastSavingUs));

  std::vector<const PricedMatch*> taken;
  for (std::size_t count = offers.size(); count > 0;) {
    const bool helps = most[count] > most[count - 1];
    if (helps) taken.push_back(offers[count - 1]);
    count = helps ? ending_before(offers[count - 1]) : count - 1;
  }
  std::ranges::reverse(taken);
  return without_shared_layers(taken);
}

void drop_unused_buffers(Plan& plan) {
  constexpr BufferId kUnused = -1;
  std::vector<BufferId> renumbered(plan.buffers.size(), kUnused);
  std::vector<Buffer> kept;
  const auto keep = [&](BufferId& id) {
    if (renumbered[id] == kUnused) {
      renumbered[id] = static_cast<BufferId>(kept.size());
      kept.push_back(std::move(plan.buffers[id]));
    }
    id = renumbered[id];
  };
  for (Port& port : plan.inputs) keep(port.buffer);
  for (Port& port : plan.outputs) keep(port.buffer);
  const auto keep_view = [&](View& view) { keep(view.buffer); };
  for (Layer& layer : plan.layers)
    for (Stage& stage : layer.stages) for_each_view(stage, keep_view);
  plan.buffers = std::move(kept);
}

void replace_layers(std::span<const PricedMatch* const> taken, Plan& plan) {
  std::vector<std::vector<Layer>> places;
  for (Layer& layer : plan.layers) places.emplace_back().push_back(std::move(layer));
  for (const PricedMatch* priced : taken) {
    const Match& match = priced->match();
    const std::vector<Layer>& layers = priced->best().layers;
    const auto moved = match.only_delays ? layers.end() - 1 : layers.begin();
    for (const std::size_t layer : match.layers) places[layer].clear();
    places[match.layers.front()].assign(layers.begin(), moved);
    places[match.position].assign(moved, layers.end());
  }
  plan.layers.clear();
  for (std::vector<Layer>& place : places)
    std::ranges::move(place, std::back_inserter(plan.layers));
}

/// What one pattern makes of the plan as it is.
struct Proposal {
  std::vector<Match> matches;
  graph::Remarks declined;
};

/// Decides in rounds. A match that loses to another is proposed again, as far as its layers are
/// left, and the layers that a round makes may be fused further.
class Selector {
 public:
  Selector(Plan& plan, Pricer& backend, const Options& options, graph::Remarks& remarks)
      : plan_(plan), backend_(backend), options_(options), remarks_(remarks) {}

  void apply(std::span<const Pattern> patterns) {
    for (bool goes_on = true; goes_on;) {
      std::vector<Proposal> proposals(patterns.size());
      Survey survey(plan_, options_, proposals.front().declined);
      for (std::size_t i = 0; i < patterns.size(); ++i) {
        survey.report_to(proposals[i].declined);
        proposals[i].matches = patterns[i](survey);
      }
      goes_on = decide(proposals);
    }
  }

  /// One round. Returns whether another could decide more.
  bool decide(std::span<const Proposal> proposals) {
    std::vector<const Match*> open;
    for (const Proposal& proposal : proposals)
      for (const Match& match : proposal.matches)
        if (!settled_.contains(identity_of(match))) open.push_back(&match);
    const std::vector<const Match*> outermost = without_inner_matches(open);
    const std::vector<PricedMatch> priced = price(outermost, backend_);

    std::vector<const PricedMatch*> offers;
    for (const PricedMatch& each : priced)
      if (each.changes_plan()) offers.push_back(&each);
    const std::vector<const PricedMatch*> taken = most_saving(offers);

    for (const Proposal& proposal : proposals) keep_remarks_of(proposal, taken);
    for (const PricedMatch& each : priced)
      if (!each.changes_plan() || std::ranges::count(taken, &each) > 0) {
        each.remark(remarks_);
        settled_.insert(identity_of(each.match()));
      }
    replace_layers(taken, plan_);
    return !taken.empty() || outermost.size() < open.size();
  }

 private:
  /// The same for a match in any round, as long as its layers are unchanged.
  static std::vector<std::string> identity_of(const Match& match) {
    std::vector<std::string> words{match.fusions.front().when_missed};
    for (const Layer& layer : match.forms.front().layers) words.push_back(layer.name);
    return words;
  }

  /// Timing a fusion takes seconds. So a match that lies within another waits for a later round,
  /// which it reaches only if the larger one has left its layers alone.
  std::vector<const Match*> without_inner_matches(std::vector<const Match*> matches) const {
    std::vector<std::vector<const Match*>> covering(plan_.layers.size());
    for (const Match* match : matches)
      for (const std::size_t layer : match->layers) covering[layer].push_back(match);
    std::erase_if(matches, [&](const Match* inner) {
      return std::ranges::any_of(covering[inner->layers.front()], [&](const Match* outer) {
        const auto is_in_outer = [&](std::size_t layer) {
          return std::ranges::count(outer->layers, layer) > 0;
        };
        return outer->layers.size() > inner->layers.size() &&
               std::ranges::all_of(inner->layers, is_in_outer);
      });
    });
    return matches;
  }

  /// Not those on nodes that another pattern has just fused. If they still hold, the next round
  /// brings them again.
  void keep_remarks_of(const Proposal& proposal, std::span<const PricedMatch* const> taken) {
    if (proposal.declined.all().empty()) return;
    std::unordered_set<std::string_view> fused_by_others;
    for (const PricedMatch* priced : taken) {
      const auto is_it = [&](const Match& own) { return &own == &priced->match(); };
      if (std::ranges::any_of(proposal.matches, is_it)) continue;
      for (const Layer& layer : priced->best().layers)
        for (const Stage& stage : layer.stages)
          fused_by_others.insert(stage.nodes.begin(), stage.nodes.end());
    }
    for (const graph::Remark& remark : proposal.declined.all())
      if (std::ranges::none_of(remark.nodes,
                               [&](const auto& node) { return fused_by_others.contains(node); }))
        remarks_.missed(remark);
  }

  Plan& plan_;
  Pricer& backend_;
  const Options& options_;
  graph::Remarks& remarks_;
  std::set<std::vector<std::string>> settled_;
};

}  // namespace

void fuse(Plan& plan, Pricer& backend, const Options& options, graph::Remarks& remarks) {
  Selector selector(plan, backend, options, remarks);
  selector.apply(kEarlyPatterns);

  // Siblings need the plan reordered first, and a chain may then take their layer as a link.
  const std::vector<Siblings> sets = gather_siblings(plan, options);
  Proposal siblings;
  siblings.matches = parallel_matches(Survey(plan, options, siblings.declined), sets);
  selector.decide({&siblings, 1});

  selector.apply(kPatterns);
  selector.apply(kLatePatterns);
  drop_unused_buffers(plan);
}

}  // namespace qfuse::plan
