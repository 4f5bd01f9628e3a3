// Convolutions that gather the statistics of the normalization after them.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <tuple>

#include "core/elements.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/jit/nvrtc.h"
#include "cuda/program.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMomentParts = 56;
constexpr std::int64_t kStemChannels = 3;

plan::Plan plain_convolution(std::int64_t channels) {
  return test::random_convolution({.batch = 3,
                                   .channels = channels,
                                   .filters = 88,
                                   .size = {4, 12, 28},
                                   .window = {.kernel = {3, 3, 3}, .padding = {1, 1, 1}},
                                   .epilogue = {.outputs = {{DType::f16}}},
                                   .dynamic_batch = true});
}

plan::Plan with_moments(plan::Plan plan) {
  plan::Layer& layer = plan.layers.front();
  plan::Stage moments{.operation = plan::Reduction{plan::Reduction::Kind::moments},
                      .input = layer.first_output()};
  const plan::Axes extent{plan.batch, layer.first_output().extent.channels, {1, kMomentParts, 1}};
  for (const char* name : {"means", "variances"}) {
    const auto id = static_cast<plan::BufferId>(plan.buffers.size());
    const plan::View& view =
        moments.outputs.emplace_back(plan::View::channels_first(id, DType::f32, extent));
    plan.buffers.push_back({plan::Buffer::Role::output, plan.batch * view.stride.batch * 4});
    plan.outputs.push_back({name, DType::f32, {plan.batch, view.stride.batch}, id});
  }
  layer.stages.push_back(moments);
  return plan;
}

/// The best of each tiling with each width of tile, and with each layout of warpgroups.
Tactics gathering_tactics(const plan::Layer& layer, Target target) {
  target.multiprocessors = 12;
  Tactics found;
  std::set<std::string> seen;
  for (const auto& tactic : find_candidates(layer, target).tactics) {
    const std::string name = tactic->name();
    const std::size_t layout = std::min(name.find(" groups="), name.find(" warp"));
    const std::size_t width = name.rfind('x', layout);
    const std::string family(tactic->family());
    const bool is_new_width = seen.insert(family + name.substr(width, layout - width)).second;
    const std::string warps = name.substr(layout, name.find(' ', layout + 1) - layout);
    if (seen.insert(warps).second || is_new_width) found.push_back(tactic);
  }
  return found;
}

double mean_of(std::span<const float> values) {
  return std::reduce(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double mean_square_of(std::span<const float> values) {
  return std::inner_product(values.begin(), values.end(), values.begin(), 0.0) /
         static_cast<double>(values.size());
}

/// The number of input channels, and the GPU whose kernels run.
class Moments : public testing::TestWithParam<std::tuple<std::int64_t, int>> {
 protected:
  const std::int64_t channels_ = std::get<0>(GetParam());
  const int sm_ = std::get<1>(GetParam());
};
INSTANTIATE_TEST_SUITE_P(Channels, Moments,
                         testing::Combine(testing::Values(kStemChannels, 32),
                                          testing::Values(75, 80, 90)));

TEST_P(Moments, AreGatheredOnEachKindOfTensorCores) {
  const plan::Layer layer = with_moments(plain_convolution(channels_)).layers.front();
  const Target target = Target::typical(sm_);
  const Tactics tactics = gathering_tactics(layer, target);
  EXPECT_EQ(std::ranges::count(tactics, "stem", &Tactic::family) > 0, channels_ == kStemChannels);
  EXPECT_THAT(compile_cubin(tactics.at(0)->source(layer), target), testing::StartsWith("\177ELF"));
}

TEST_P(Moments, AreThoseOfTheStoredResultOnTheGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  if (Device(0).target().sm < sm_) GTEST_SKIP() << "the GPU is older";
  const Toolchain toolchain{.target = Device(0).target().restricted(sm_, true),
                            .cache = std::make_shared<Cache>("", plan::KernelArchive{}, nullptr)};
  const plan::Plan plain = plain_convolution(channels_);
  const plan::Plan plan = with_moments(plain);
  const Tactics tactics = gathering_tactics(plan.layers.front(), toolchain.target);
  ASSERT_FALSE(tactics.empty());
  std::vector<std::string> sources;
  for (const auto& tactic : tactics) sources.push_back(tactic->source(plan.layers.front()));
  compile_all(sources, toolchain.target, *toolchain.cache, nullptr);

  const auto gpu = make_backend({});
  for (const std::int64_t batch : {1, 5}) {
    const std::vector<Tensor> inputs = test::random_inputs(plan, batch);
    const Tensor expected = test::run_plan(*cpu::make_backend(), plain, inputs)[0];
    const std::vector<float> elements = to_floats(expected);
    const std::int64_t rows = batch * expected.shape()[1];
    const std::int64_t pixels = expected.size() / rows;
    for (const auto& tactic : tactics) {
      SCOPED_TRACE(formatted("{} at batch {}", tactic->name(), batch));
      const std::vector<Tensor> actual =
          test::run_program(*gpu, *make_program(toolchain, plan, {{tactic}}), inputs);
      ASSERT_EQ(test::difference(actual[0], expected), "");
      for (std::int64_t row = 0; row < rows; ++row) {
        const auto channel = std::span(elements).subspan(row * pixels, pixels);
        const auto means = actual[1].values<float>().subspan(row * kMomentParts, kMomentParts);
        const auto variances = actual[2].values<float>().subspan(row * kMomentParts, kMomentParts);
        const double square = mean_square_of(channel);
        ASSERT_NEAR(mean_of(means), mean_of(channel), 1e-5 * std::sqrt(square));
        ASSERT_NEAR(mean_of(variances) + mean_square_of(means), square, 1e-5 * square);
      }
    }
  }
}

}  // namespace
}  // namespace qfuse::cuda
