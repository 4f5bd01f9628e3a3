#include "cuda/tune/fitted_order.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <set>

namespace qfuse::cuda {
namespace {

struct Recorded final : Tactic {
  Recorded(std::string_view family, const std::string& settings, double estimate, double measured)
      : Tactic(family, settings, estimate), measured_us(measured) {}

  std::string source(const plan::Layer&) const override { return {}; }
  Constants pack(const plan::Layer&) const override { return {}; }
  Grid grid(const plan::Layer&, std::int64_t) const override { return {}; }

  double measured_us;
};

double measured(const std::shared_ptr<const Tactic>& tactic) {
  return dynamic_cast<const Recorded&>(*tactic).measured_us;
}

/// This fails if the script and the tuner no longer read a tactic's name alike.
TEST(FittedOrder, LosesAThirdLessThanTheEstimatesOnTheRecordedTimings) {
  std::ifstream file(std::filesystem::path(QFUSE_REPOSITORY) / "bench/tactic_timings.tsv");
  std::map<std::string, Tactics> layers;
  std::set<std::string> families;  // A tactic does not own its family's name.
  for (std::string network, key, family, settings; file >> network >> key >> family;) {
    double time = 0;
    double estimate = 0;
    std::getline(file >> std::ws, settings, '\t') >> time >> estimate;
    layers[network + key].push_back(
        std::make_shared<Recorded>(*families.insert(family).first, settings, estimate, time));
  }
  ASSERT_GT(layers.size(), 100);

  double loss_by_estimates = 0;
  double loss_by_fit = 0;
  for (auto& [key, tactics] : layers) {
    const double best = measured(std::ranges::min(tactics, {}, measured));
    loss_by_estimates += measured(std::ranges::min(tactics, {}, &Tactic::estimate_us)) - best;
    sort_by_fitted_times(tactics);
    loss_by_fit += measured(tactics.front()) - best;
  }
  EXPECT_LT(loss_by_fit, loss_by_estimates * 2 / 3);
}

}  // namespace
}  // namespace qfuse::cuda
