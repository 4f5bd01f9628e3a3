#include "cuda/tune/fitted_order.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <regex>
#include <sstream>

namespace qfuse::cuda {
namespace {

struct Weight {
  double always;
  double if_short;  ///< Times a layer's shortness.
};

/// Families that share a kernel's settings share their corrections.
std::string group_of(const Tactic& tactic) {
  const std::string_view family = tactic.family();
  return std::string(family == "window" || family.ends_with("_gemm") ? "pipeline" : family);
}

/// Calls `add` with the name and the value of each, as terms_of() in the script yields them.
void for_each_term(const Tactic& tactic, const auto& add) {
  static const std::regex kNumber(R"(\d+)");
  std::istringstream words(tactic.name());
  std::string family;
  words >> family;
  const std::string group = group_of(tactic);
  add(family, 1);
  add(group + " estimate", std::log(tactic.estimate_us()));
  for (std::string setting; words >> setting;) {
    const std::size_t equals = setting.find('=');
    const std::string key = equals == std::string::npos ? "" : setting.substr(0, equals);
    const std::string value = setting.substr(equals + 1);
    if (key == "links") continue;
    std::sregex_iterator number(value.begin(), value.end(), kNumber);
    const std::sregex_iterator end;
    if (!key.empty() || number == end) add(formatted("{} {}", group, key.empty() ? value : key), 1);
    // Such settings have few values, each of which may have a correction of its own.
    if (number != end && (!key.empty() || group == "pipeline" || group == "chain"))
      add(formatted("{} {}", group, setting), 1);
    for (int i = 0; number != end; ++number, ++i)
      add(formatted("{} {}#{}", group, key, i),
          std::log2(std::max(std::stod(number->str()), 1.0)) / 2);
  }
}

const std::map<std::string, Weight>& fitted_weights() {
  static const std::map<std::string, Weight> kWeights{
#include "cuda/tune/fitted_terms.inc"
  };
  return kWeights;
}

double fitted_logarithm(const Tactic& tactic, double shortness) {
  const std::map<std::string, Weight>& weights = fitted_weights();
  double sum = std::log(tactic.estimate_us());
  for_each_term(tactic, [&](const std::string& term, double value) {
    if (const auto weight = weights.find(term); weight != weights.end())
      sum += value * (weight->second.always + weight->second.if_short * shortness);
  });
  return sum;
}

}  // namespace

void sort_by_fitted_times(Tactics& tactics) {
  constexpr double kShortMicroseconds = 5;
  if (tactics.size() < 2) return;
  const auto favourite = std::ranges::min(tactics, {}, &Tactic::estimate_us);
  const double shortness = std::min(kShortMicroseconds / favourite->estimate_us(), 2.0);
  std::map<std::shared_ptr<const Tactic>, double> scores;
  for (const auto& tactic : tactics) scores[tactic] = fitted_logarithm(*tactic, shortness);
  // The fit cannot compare a family that it has never seen with those that it corrects.
  if (!fitted_weights().contains(group_of(*favourite) + " estimate")) scores[favourite] = -HUGE_VAL;
  std::ranges::stable_sort(tactics, {}, [&](const auto& tactic) { return scores.at(tactic); });
}

}  // namespace qfuse::cuda
