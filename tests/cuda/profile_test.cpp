#include "cuda/runtime/profile.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numeric>

namespace qfuse::cuda {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::Pointwise;

constexpr int kSamples = 10;

/// A network whose run number i takes `slowdown(i)` times the sum of its layers' times.
PrefixTimer network(const std::vector<double>& layers, const std::function<double(int)>& slowdown) {
  return [=, run = 0](std::span<const std::size_t> counts) mutable {
    std::vector<double> times;
    for (const std::size_t count : counts) {
      const auto first = std::span(layers).first(count);
      times.push_back(std::accumulate(first.begin(), first.end(), 0.0) * slowdown(run++));
    }
    return times;
  };
}

TEST(Profile, GivesEachLayerItsOwnTime) {
  const PrefixTimer steady = network({7, 1, 30}, [](int) { return 1.0; });
  EXPECT_THAT(time_added_by_layers(3, kSamples, steady), ElementsAre(7, 1, 30));
}

TEST(Profile, ASpellOfALowerClockMovesNoTimeBetweenLayers) {
  const std::vector<double> layers{500, 5, 5, 5, 5, 5};
  for (int start = 4 * kSamples; start < 24 * kSamples; ++start) {
    const PrefixTimer throttled =
        network(layers, [=](int run) { return run >= start && run < start + 50 ? 1.1 : 1.0; });
    EXPECT_THAT(time_added_by_layers(layers.size(), kSamples, throttled),
                Pointwise(DoubleNear(0.51), layers))
        << "from run " << start;
  }
}

TEST(Profile, ARunThatFollowsOneOfAnotherLengthIsNotCounted) {
  const PrefixTimer cold_after_a_change = [](std::span<const std::size_t> counts) {
    std::vector<double> times;
    for (std::size_t i = 0; i < counts.size(); ++i) {
      const bool is_warm = i > 0 && counts[i - 1] == counts[i];
      times.push_back(static_cast<double>(counts[i]) * (is_warm ? 4 : 9));
    }
    return times;
  };
  EXPECT_THAT(time_added_by_layers(3, kSamples, cold_after_a_change), ElementsAre(4, 4, 4));
}

TEST(Profile, ALayerThatShortensTheRunAddsNothing) {
  const PrefixTimer steady = network({7, -1, 3}, [](int) { return 1.0; });
  EXPECT_THAT(time_added_by_layers(3, kSamples, steady), ElementsAre(7, 0, 3));
}

}  // namespace
}  // namespace qfuse::cuda
