#include "plan/fuse/select.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "core/error.h"
#include "plan/fuse/chain.h"
#include "plan/fuse/excitation.h"
#include "plan/fuse/merged_phases.h"
#include "plan/fuse/parallel.h"
#include "plan/fuse/pool_sums.h"
#include "plan/fuse/pyramid.h"
#include "plan/fuse/separable.h"
#include "plan/fuse/statistics.h"
#include "plan/fuse/stem.h"
#include "plan/ir/walk.h"

namespace qfuse::plan {
namespace {

/// The forms, cheapest first and refused last. Among equals, fewer launches win.
std::vector<std::size_t> rank(const Match& match, std::span<const Price> prices) {
  std::vector<std::size_t> forms(prices.size());
  std::iota(forms.begin(), forms.end(), 0);
  std::ranges::stable_sort(forms, {}, [&](std::size_t form) {
    const bool refused = !prices[form].refusal.empty();
    return refused ? std::tuple(true, 0.0, match.forms[form].fusions.size())
                   : std::tuple(false, prices[form].microseconds, match.forms[form].layers.size());
  });
  return forms;
}

/// For each fusion, compares the best form that has it with the best that lacks it.
void remark_on_fusions(const Match& match, std::span<const Price> prices,
                       const std::vector<std::size_t>& ranking, graph::Remarks& remarks) {
  std::set<std::optional<std::size_t>> replaced;
  for (const std::size_t kept : match.forms[ranking.front()].fusions) {
    replaced.insert(match.fusions[kept].replaces);
    for (const std::string& node : match.fusions[kept].settles) remarks.withdraw(node);
  }
  for (std::size_t index = 0; index < match.fusions.size(); ++index) {
    if (replaced.contains(index)) continue;
    const auto has_it = [&](std::size_t form) {
      return std::ranges::count(match.forms[form].fusions, index) > 0;
    };
    const Price& fused = prices[*std::ranges::find_if(ranking, has_it)];
    const Price& apart = prices[*std::ranges::find_if_not(ranking, has_it)];
    const std::string comparison = apart.refusal.empty()
                                       ? formatted("fused takes {:.1f} us, apart {:.1f} us",
                                                   fused.microseconds, apart.microseconds)
                                       : formatted("fused takes {:.1f} us", fused.microseconds);

    const OptionalFusion& fusion = match.fusions[index];
    if (has_it(ranking.front()))
      remarks.chose({fusion.nodes, formatted("{}: {}", fusion.when_kept, comparison)});
    else if (fused.refusal.empty())
      remarks.missed({fusion.nodes, formatted("{}: {}", fusion.when_missed, comparison),
                      "none; the faster form is in use"});
    else
      remarks.missed({fusion.nodes, formatted("{}: {}", fusion.when_missed, fused.refusal),
                      fused.remedy.empty() ? "none; the layers run apart, with the same results"
                                           : fused.remedy});
  }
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

void keep_cheapest(const std::vector<Match>& matches, Plan& plan, Backend& backend,
                   graph::Remarks& remarks) {
  if (matches.empty()) return;

  std::vector<std::vector<Layer>> offers;
  for (const Match& match : matches)
    for (const Form& form : match.forms) offers.push_back(form.layers);
  const std::vector<Price> all_prices = backend.price(offers);
  ensure(all_prices.size() == offers.size(), "a back end must price every alternative");

  std::vector<std::vector<Layer>> places;
  for (Layer& layer : plan.layers) places.emplace_back().push_back(std::move(layer));

  std::size_t first_price = 0;
  for (const Match& match : matches) {
    const auto prices = std::span(all_prices).subspan(first_price, match.forms.size());
    first_price += prices.size();
    ensure(prices.front().refusal.empty(), "a back end must run the basic plan");
    const std::vector<std::size_t> ranking = rank(match, prices);
    remark_on_fusions(match, prices, ranking, remarks);
    if (ranking.front() == 0) continue;
    for (const std::size_t layer : match.layers) places[layer].clear();
    places[match.position] = match.forms[ranking.front()].layers;
  }

  plan.layers.clear();
  for (std::vector<Layer>& place : places)
    std::ranges::move(place, std::back_inserter(plan.layers));
  drop_unused_buffers(plan);
}

}  // namespace

void fuse(Plan& plan, Backend& backend, const Options& options, graph::Remarks& remarks) {
  // Each finder sees what those before it decided, so that no two matches claim one layer.
  const auto decide = [&](auto find_matches, auto&&... arguments) {
    keep_cheapest(find_matches(Survey(plan, options, remarks), arguments...), plan, backend,
                  remarks);
  };
  decide(stem_matches);
  decide(pyramid_matches);
  decide(pool_sum_matches, plan.buffers);
  decide(excitation_matches);
  decide(separable_matches);
  decide(phase_matches);
  decide(parallel_matches, gather_siblings(plan, options));
  decide(statistics_matches);
  if (backend.runs_chains()) decide(chain_matches);
}

}  // namespace qfuse::plan
