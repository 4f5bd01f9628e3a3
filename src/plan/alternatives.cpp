#include "plan/alternatives.h"

#include <algorithm>
#include <iterator>
#include <numeric>
#include <utility>

#include "core/error.h"
#include "plan/choices/stem.h"
#include "plan/walk.h"

namespace qfuse::plan {
namespace {

std::vector<Traffic> find_traffic(const Plan& plan) {
  std::vector<Traffic> traffic(plan.buffers.size());
  for (std::size_t i = 0; i < plan.layers.size(); ++i) {
    const Layer& layer = plan.layers[i];
    traffic[layer.input.buffer].readers.push_back(i);
    for (const View& operand : layer.operands) traffic[operand.buffer].readers.push_back(i);
    for (const View& output : layer.outputs) traffic[output.buffer].writer = i;
  }
  return traffic;
}

/// The forms, cheapest first and refused last. Among equals, fewer launches win.
std::vector<std::size_t> rank(const Choice& choice, std::span<const Price> prices) {
  std::vector<std::size_t> forms(prices.size());
  std::iota(forms.begin(), forms.end(), 0);
  std::ranges::stable_sort(forms, {}, [&](std::size_t form) {
    const bool refused = !prices[form].refusal.empty();
    return refused ? std::tuple(true, 0.0, choice.forms[form].fusions.size())
                   : std::tuple(false, prices[form].microseconds, choice.forms[form].layers.size());
  });
  return forms;
}

/// For each fusion that the winner lacks, tells how the best form with it fared.
void remark_on_losers(const Choice& choice, std::span<const Price> prices,
                      const std::vector<std::size_t>& ranking, graph::Remarks& remarks) {
  for (std::size_t index = 0; index < choice.fusions.size(); ++index) {
    const std::size_t best = *std::ranges::find_if(ranking, [&](std::size_t form) {
      return std::ranges::count(choice.forms[form].fusions, index) > 0;
    });
    if (best == ranking.front()) continue;

    const OptionalFusion& fusion = choice.fusions[index];
    const Price& price = prices[best];
    if (price.refusal.empty())
      remarks.missed({fusion.nodes,
                      formatted("{}: fused takes {:.1f} us, apart {:.1f} us", fusion.when_missed,
                                price.microseconds, prices[ranking.front()].microseconds),
                      "none; the faster form is in use"});
    else
      remarks.missed({fusion.nodes, formatted("{}: {}", fusion.when_missed, price.refusal),
                      "none; the layers run apart, with the same results"});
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
  for (Layer& layer : plan.layers) for_each_view(layer, [&](View& view) { keep(view.buffer); });
  plan.buffers = std::move(kept);
}

}  // namespace

void choose_alternatives(Plan& plan, Backend& backend, const Options& options,
                         graph::Remarks& remarks) {
  const std::vector<Choice> choices = stem_choices(plan, find_traffic(plan), options, remarks);
  if (choices.empty()) return;

  std::vector<std::vector<Layer>> offers;
  for (const Choice& choice : choices)
    for (const Form& form : choice.forms) offers.push_back(form.layers);
  const std::vector<Price> all_prices = backend.price(offers);
  ensure(all_prices.size() == offers.size(), "a back end must price every alternative");

  std::vector<std::vector<Layer>> places;
  for (Layer& layer : plan.layers) places.emplace_back().push_back(std::move(layer));

  std::size_t first_price = 0;
  for (const Choice& choice : choices) {
    const auto prices = std::span(all_prices).subspan(first_price, choice.forms.size());
    first_price += prices.size();
    ensure(prices.front().refusal.empty(), "a back end must run the basic plan");
    const std::vector<std::size_t> ranking = rank(choice, prices);
    remark_on_losers(choice, prices, ranking, remarks);
    if (ranking.front() == 0) continue;
    for (const std::size_t layer : choice.layers) places[layer].clear();
    places[choice.position] = choice.forms[ranking.front()].layers;
  }

  plan.layers.clear();
  for (std::vector<Layer>& place : places)
    std::ranges::move(place, std::back_inserter(plan.layers));
  drop_unused_buffers(plan);
}

}  // namespace qfuse::plan
