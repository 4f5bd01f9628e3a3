#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <iterator>
#include <set>
#include <sstream>
#include <tuple>

#include "core/elements.h"
#include "core/float8.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/layer_cases.h"
#include "cuda/nvrtc.h"
#include "cuda/program.h"
#include "plan/branches.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse::cuda {
namespace {

class EveryTactic : public testing::TestWithParam<test::LayerCase> {
 protected:
  Candidates candidates_on(Target target) const {
    target.multiprocessors = std::min(target.multiprocessors, GetParam().multiprocessors);
    return find_candidates(layer_, target);
  }

  const plan::Plan plan_ = GetParam().make();
  const plan::Layer& layer_ = plan_.layers.front();
};

/// The best tactic with each setting that a name can show, so that no feature hides far down the
/// list.
Tactics one_of_each_setting(const Tactics& all) {
  Tactics found;
  std::set<std::string> seen;
  for (const auto& tactic : all) {
    std::istringstream words(tactic->name());
    bool is_new = false;
    for (std::string word; words >> word;)
      if (!word.starts_with("stages=")) is_new |= seen.insert(word).second;
    if (is_new) found.push_back(tactic);
  }
  return found;
}

Tactics worth_testing(const Candidates& candidates) {
  Tactics tactics = shortlist(candidates);
  for (const auto& tactic : one_of_each_setting(candidates.tactics))
    if (std::ranges::count(tactics, tactic) == 0) tactics.push_back(tactic);
  return tactics;
}

/// Merged layers differ from plain ones only in how their filters fill the tiles.
Tactics one_of_each_width(const Tactics& all) {
  Tactics found;
  std::set<std::tuple<std::string, bool, bool>> seen;
  for (const auto& tactic : all) {
    const std::string& name = tactic->name();
    const std::string tile = name.substr(0, name.find(" crew="));
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    if (seen.emplace(tile.substr(tile.rfind('x') + 1), has("diagonal"), has("split_k")).second)
      found.push_back(tactic);
  }
  return found;
}

/// Codes agree bit for bit. Floats get the design's bounds for one layer.
void expect_agreement(const plan::Layer& layer, const Tensor& actual, const Tensor& expected) {
  const auto* conv = std::get_if<plan::Convolution>(&plan::branches_of(layer).front().operation);
  if (const auto* pair = std::get_if<plan::Separable>(&layer.operation)) conv = &pair->pointwise;
  const DType operands = conv != nullptr ? conv->operand_type : layer.input.type;
  if (is_integer_code(operands) || is_integer_code(actual.type())) {
    EXPECT_EQ(test::difference(actual, expected), "");
  } else {
    const bool reduced =
        is_half(operands) || (conv != nullptr && (conv->allow_tf32 || is_float8(operands)));
    const double bound = reduced ? 2e-3 : 1e-5;
    // An error of `bound` moves the share bound / step of 8-bit floats by a whole step.
    EXPECT_LE(test::relative_l2(actual, expected),
              is_float8(actual.type()) ? std::sqrt(bound * float8_step(actual.type(), 1)) : bound);
  }
}

TEST_P(EveryTactic, HasAUniqueNameAndTheFamilysBestCompiles) {
  const Tactics tactics = candidates_on(Target::typical(90)).tactics;
  std::set<std::string> names;
  for (const auto& tactic : tactics)
    EXPECT_TRUE(names.insert(tactic->name()).second) << tactic->name();

  const auto best = std::ranges::find(tactics, GetParam().family, &Tactic::family);
  ASSERT_NE(best, tactics.end());
  EXPECT_THAT(compile_cubin((*best)->source(layer_), Target::typical(90)),
              testing::StartsWith("\177ELF"));
}

TEST_P(EveryTactic, AgreesWithTheCpuOnTheGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  const Target target = Device(0).target();
  const Candidates candidates = candidates_on(target);
  if (candidates.tactics.empty() && target.sm != 90) GTEST_SKIP() << candidates.note;
  ASSERT_FALSE(candidates.tactics.empty()) << candidates.note;
  const Tactics tactics =
      plan::is_parallel(layer_) ? one_of_each_width(candidates.tactics) : worth_testing(candidates);

  const Toolchain toolchain{.target = target,
                            .cache = std::make_shared<Cache>("", plan::KernelArchive{}, nullptr)};
  std::vector<std::string> sources;
  for (const auto& tactic : tactics) sources.push_back(tactic->source(layer_));
  compile_all(sources, target, *toolchain.cache, nullptr);

  const auto gpu = make_backend({});
  // A tactic also serves other batch sizes than the one that it was made for.
  for (const std::int64_t batch : {plan_.batch, 2 * plan_.batch + 1}) {
    const std::vector<Tensor> inputs = test::random_inputs(plan_, batch);
    const std::vector<Tensor> expected =
        test::run_plan(*cpu::make_backend(), test::without_optional_fusions(plan_), inputs);
    for (const auto& tactic : tactics) {
      SCOPED_TRACE(formatted("{} at batch {}", tactic->name(), batch));
      const std::vector<Tensor> actual =
          test::run_program(*gpu, *make_program(toolchain, plan_, {{tactic}}), inputs);
      for (std::size_t i = 0; i < actual.size(); ++i)
        expect_agreement(layer_, actual[i], expected[i]);
    }
  }
}

TEST(Conversions, CompileForAGpuWithoutTheirInstructions) {
  const plan::Layer layer =
      test::random_convolution({.channels = 8,
                                .filters = 8,
                                .input = {DType::f8e4m3},
                                .epilogue = {.outputs = {{DType::f8e4m3}, {DType::f8e5m2}, {DType::bf16}}}})
          .layers.front();
  const Target target = Target::typical(75);
  EXPECT_THAT(compile_cubin(find_candidates(layer, target).tactics.at(0)->source(layer), target),
              testing::StartsWith("\177ELF"));
}

INSTANTIATE_TEST_SUITE_P(Layers, EveryTactic, testing::ValuesIn(test::layer_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace qfuse::cuda
