#include "cuda/tune/tactic_timer.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cstdlib>

#include "cuda/backend.h"
#include "cuda/families/families.h"
#include "cuda/layer_cases.h"
#include "support/random_layers.h"

namespace qfuse::cuda {
namespace {

/// A real tactic with one fault.
class Saboteur final : public Tactic {
 public:
  enum class Fault : std::uint8_t { syntax, weights, few_nans, grid };

  Saboteur(std::shared_ptr<const Tactic> real, Fault fault)
      : Tactic(real->family(), formatted("fault {}", static_cast<int>(fault)), 0),
        real_(std::move(real)),
        fault_(fault) {}

  std::string source(const plan::Layer& layer) const override {
    std::string text = real_->source(layer);
    // About one sum in 256.
    if (const std::string load = "r0 = source;"; fault_ == Fault::few_nans)
      text.replace(text.find(load), load.size(),
                   "r0 = __float_as_uint(source) / 4096 % 256 == 0 ? sqrtf(-1) : source;");
    return text + (fault_ == Fault::syntax ? "\n#error planted" : "");
  }
  Constants pack(const plan::Layer& layer) const override {
    Constants constants = real_->pack(layer);
    const auto bytes = constants.weights.bytes();
    if (fault_ == Fault::weights) std::rotate(bytes.begin(), bytes.begin() + 64, bytes.end());
    return constants;
  }
  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    Grid grid = real_->grid(layer, samples);
    if (fault_ == Fault::grid) grid.filter_tiles = Grid::kMostFilterTiles + 1;
    return grid;
  }
  std::optional<InputMap> input_map(const plan::Layer& layer, std::int64_t samples) const override {
    return real_->input_map(layer, samples);
  }

 private:
  std::shared_ptr<const Tactic> real_;
  Fault fault_;
};

class TacticTimerOnTheGpu : public testing::TestWithParam<DType> {
 protected:
  void SetUp() override {
    if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
    unsetenv("QFUSE_STRICT");
    toolchain_.target = Device(0).target();
    real_ = find_candidates(layer_, toolchain_.target).tactics.front();
  }

  std::shared_ptr<const Tactic> faulty(Saboteur::Fault fault) const {
    return std::make_shared<Saboteur>(real_, fault);
  }

  std::string winner_of(const Tactics& tactics) {
    const Device device(0);
    const TacticTimer timer(toolchain_, layer_, tactics);
    Stopwatch stopwatch(device, Stopwatch::Setting::in_network);
    const std::vector<std::string> sources = timer.sources();
    const auto messages =
        Compilation(sources, toolchain_.target, *toolchain_.cache).await(sources.size(), nullptr);
    return timer.run(device, stopwatch, messages).at(0).tactic->name();
  }

  const plan::Layer layer_ =
      test::random_convolution({.channels = 32,
                                .filters = 32,
                                .size = {1, 9, 11},
                                .window = {.kernel = {1, 3, 3}, .padding = {0, 1, 1}},
                                .input = {GetParam()},
                                .epilogue = {.outputs = {{GetParam()}}}})
          .layers.front();
  std::vector<std::string> warnings_;
  Toolchain toolchain_{.cache = std::make_shared<Cache>("", plan::KernelArchive{}, nullptr),
                       .warn = [this](std::string_view text) { warnings_.emplace_back(text); }};
  std::shared_ptr<const Tactic> real_;
};

TEST_P(TacticTimerOnTheGpu, ReportsAndReplacesFaultyTactics) {
  using testing::HasSubstr;
  EXPECT_EQ(winner_of({faulty(Saboteur::Fault::syntax), real_}), real_->name());
  EXPECT_THAT(winner_of({faulty(Saboteur::Fault::weights)}), testing::StartsWith("general"));
  EXPECT_THAT(warnings_,
              testing::ElementsAre(HasSubstr("planted"), HasSubstr("differs from the general")));

  setenv("QFUSE_STRICT", "1", 1);
  EXPECT_THROW(winner_of({faulty(Saboteur::Fault::weights), faulty(Saboteur::Fault::syntax)}),
               Error);
}

TEST_P(TacticTimerOnTheGpu, FindsAFewNans) {
  EXPECT_THAT(winner_of({faulty(Saboteur::Fault::few_nans)}), testing::StartsWith("general"));
}

TEST_P(TacticTimerOnTheGpu, PassesOverALaunchThatTheDriverRefuses) {
  EXPECT_EQ(winner_of({faulty(Saboteur::Fault::grid), real_}), real_->name());
  EXPECT_THAT(warnings_, testing::IsEmpty());
}

INSTANTIATE_TEST_SUITE_P(Types, TacticTimerOnTheGpu,
                         testing::Values(DType::i8, DType::f8e4m3, DType::f16));

TEST(TacticVerifier, HasPlainKernelsForEveryConvolutionPoolAndFusion) {
  for (const test::LayerCase& each : test::layer_cases()) {
    const plan::Layer layer = each.make().layers.front();
    EXPECT_EQ(TacticVerifier(layer, Target::typical(90)).sources().empty(),
              std::holds_alternative<plan::Resampling>(layer.stages.front().operation))
        << testing::PrintToString(each);
  }
}

}  // namespace
}  // namespace qfuse::cuda
