#include "plan/fuse/priced_match.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <set>
#include <tuple>

#include "core/error.h"

namespace qfuse::plan {

PricedMatch::PricedMatch(const Match& match, std::span<const Price> prices)
    : match_(&match), prices_(prices.begin(), prices.end()), ranking_(prices.size()) {
  ensure(prices.front().refusal.empty(), "a back end must run the basic plan");
  std::iota(ranking_.begin(), ranking_.end(), 0);
  // Among equals, fewer launches win.
  std::ranges::stable_sort(ranking_, {}, [&](std::size_t form) {
    const bool refused = !prices[form].refusal.empty();
    return refused ? std::tuple(true, 0.0, match.forms[form].fusions.size())
                   : std::tuple(false, prices[form].microseconds, match.forms[form].layers.size());
  });
}

double PricedMatch::saved_microseconds() const {
  return prices_.front().microseconds - prices_[ranking_.front()].microseconds;
}

void PricedMatch::remark(graph::Remarks& remarks) const {
  const Match& match = *match_;
  for (const std::string& node : match.reconsiders) remarks.withdraw(node);
  std::set<std::optional<std::size_t>> replaced;
  for (const std::size_t kept : best().fusions) {
    replaced.insert(match.fusions[kept].replaces);
    for (const std::string& node : match.fusions[kept].settles) remarks.withdraw(node);
    for (const std::string& node : match.fusions[kept].absorbs) remarks.withdraw_all_on(node);
  }
  for (std::size_t index = 0; index < match.fusions.size(); ++index) {
    if (replaced.contains(index)) continue;
    const auto has_it = [&](std::size_t form) {
      return std::ranges::count(match.forms[form].fusions, index) > 0;
    };
    const Price& fused = prices_[*std::ranges::find_if(ranking_, has_it)];
    const Price& apart = prices_[*std::ranges::find_if_not(ranking_, has_it)];
    const std::string comparison = apart.refusal.empty()
                                       ? formatted("fused takes {:.1f} us, apart {:.1f} us",
                                                   fused.microseconds, apart.microseconds)
                                       : formatted("fused takes {:.1f} us", fused.microseconds);

    const OptionalFusion& fusion = match.fusions[index];
    if (has_it(ranking_.front()))
      remarks.chose({fusion.nodes, formatted("{}: {}", fusion.when_kept, comparison)});
    else if (fused.refusal.empty())
      remarks.missed({fusion.nodes, formatted("{}: {}", fusion.when_missed, comparison),
                      "none; the faster form is in use", true});
    else
      remarks.missed({fusion.nodes, formatted("{}: {}", fusion.when_missed, fused.refusal),
                      fused.remedy.empty() ? "none; the layers run apart, with the same results"
                                           : fused.remedy});
  }
}

std::vector<PricedMatch> price(std::span<const Match* const> matches, Pricer& backend) {
  if (matches.empty()) return {};
  std::vector<std::vector<Layer>> offers;
  for (const Match* match : matches)
    for (const Form& form : match->forms) offers.push_back(form.layers);
  const std::vector<Price> prices = backend.price(offers);
  ensure(prices.size() == offers.size(), "a back end must price every form");

  std::vector<PricedMatch> priced;
  std::span<const Price> rest = prices;
  for (const Match* match : matches) {
    priced.emplace_back(*match, rest.first(match->forms.size()));
    rest = rest.subspan(match->forms.size());
  }
  return priced;
}

}  // namespace qfuse::plan
