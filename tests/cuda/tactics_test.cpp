#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <future>
#include <iterator>
#include <set>
#include <sstream>
#include <tuple>

#include "core/elements.h"
#include "core/float8.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/jit/epilogue_code.h"
#include "cuda/jit/nvrtc.h"
#include "cuda/layer_cases.h"
#include "cuda/program.h"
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

  static Target restricted(const Target& whole) {
    return whole.restricted(GetParam().restrict_to_sm, GetParam().tensor_cores);
  }

  /// A tactic also serves other batch sizes than the one that it was made for.
  void expect_agreement_with_the_cpu(const Toolchain& toolchain, const Tactics& tactics) const;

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

Tactics worth_testing(const Candidates& candidates, const Target& target) {
  Tactics tactics = shortlist(candidates, target, Effort::exhaustive);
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
    const std::string tile = name.substr(0, name.find(" warpgroups="));
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    if (seen.emplace(tile.substr(tile.rfind('x') + 1), has("diagonal"), has("split_k")).second)
      found.push_back(tactic);
  }
  return found;
}

/// Codes agree bit for bit. Floats get the design's bounds for one layer.
void expect_agreement(const plan::Layer& layer, const Tensor& actual, const Tensor& expected) {
  const plan::Convolution* conv = nullptr;
  for (const plan::Stage& stage : layer.stages)
    if (const auto* last = stage.as<plan::Convolution>()) conv = last;
  const DType operands = conv != nullptr ? conv->operand_type : layer.input().type;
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

/// The cost model's favourite, and others at even distances down its list.
Tactics spread_of(const Tactics& all, std::size_t count) {
  Tactics found;
  count = std::min(count, all.size());
  for (std::size_t i = 0; i < count; ++i) found.push_back(all[i * all.size() / count]);
  return found;
}

Toolchain with_compiled(const Tactics& tactics, const plan::Layer& layer, const Target& target) {
  Toolchain toolchain{.target = target,
                      .cache = std::make_shared<Cache>("", plan::KernelArchive{}, nullptr)};
  std::vector<std::string> sources;
  for (const auto& tactic : tactics) sources.push_back(tactic->source(layer));
  compile_all(sources, target, *toolchain.cache, nullptr);
  return toolchain;
}

void EveryTactic::expect_agreement_with_the_cpu(const Toolchain& toolchain,
                                                const Tactics& tactics) const {
  if (tactics.empty()) return;
  const auto gpu = make_backend({});
  for (const std::int64_t batch : {plan_.batch, 2 * plan_.batch + 1}) {
    const std::vector<Tensor> inputs = test::random_inputs(plan_, batch);
    const std::vector<Tensor> expected =
        test::run_plan(*cpu::make_backend(), test::without_optional_fusions(plan_), inputs);
    for (const auto& tactic : tactics) {
      SCOPED_TRACE(
          formatted("{} as sm_{} at batch {}", tactic->name(), toolchain.target.sm, batch));
      const std::vector<Tensor> actual =
          test::run_program(*gpu, *make_program(toolchain, plan_, {{tactic}}), inputs);
      for (std::size_t i = 0; i < actual.size(); ++i)
        expect_agreement(layer_, actual[i], expected[i]);
    }
  }
}

TEST_P(EveryTactic, HasAUniqueNameAndTheFamilysBestCompiles) {
  const Target target = restricted(Target::typical(90));
  const Tactics tactics = candidates_on(target).tactics;
  std::set<std::string> names;
  for (const auto& tactic : tactics)
    EXPECT_TRUE(names.insert(tactic->name()).second) << tactic->name();

  const auto best = std::ranges::find(tactics, GetParam().family, &Tactic::family);
  ASSERT_NE(best, tactics.end());
  EXPECT_THAT(compile_cubin((*best)->source(layer_), target), testing::StartsWith("\177ELF"));
}

TEST_P(EveryTactic, AgreesWithTheCpuOnTheGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  const Target whole = Device(0).target();
  if (whole.sm < GetParam().restrict_to_sm) GTEST_SKIP() << "the GPU is older than the case's";
  const Target target = restricted(whole);
  const Candidates candidates = candidates_on(target);
  if (candidates.tactics.empty() && target.sm != 90) GTEST_SKIP() << candidates.note;
  ASSERT_FALSE(candidates.tactics.empty()) << candidates.note;
  const Tactics tactics = layer_.is_side_by_side() && layer_.head().as<plan::Convolution>()
                              ? one_of_each_width(candidates.tactics)
                              : worth_testing(candidates, target);
  expect_agreement_with_the_cpu(with_compiled(tactics, layer_, target), tactics);
}

TEST_P(EveryTactic, AgreesWithTheCpuAsEachOlderGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  const Target whole = Device(0).target();
  std::vector<std::pair<Tactics, std::future<Toolchain>>> trials;
  const std::vector<std::pair<int, bool>> restrictions{
      {61, false}, {75, true}, {80, true}, {80, false}, {89, true}};
  for (const auto& [sm, tensor_cores] : restrictions) {
    if (sm > whole.sm) continue;
    const Target target = whole.restricted(sm, tensor_cores);
    const Tactics tactics = spread_of(candidates_on(target).tactics, 4);
    trials.emplace_back(
        tactics, std::async(std::launch::async, with_compiled, tactics, std::cref(layer_), target));
  }
  for (auto& [tactics, compiled] : trials) expect_agreement_with_the_cpu(compiled.get(), tactics);
}

TEST(Conversions, CompileForAGpuWithoutTheirInstructions) {
  const plan::Layer layer =
      test::random_convolution(
          {.channels = 8,
           .filters = 8,
           .input = {DType::f8e4m3},
           .epilogue = {.outputs = {{DType::f8e4m3}, {DType::f8e5m2}, {DType::bf16}}}})
          .layers.front();
  const Target target = Target::typical(75);
  EXPECT_THAT(compile_cubin(find_candidates(layer, target).tactics.at(0)->source(layer), target),
              testing::StartsWith("\177ELF"));
}

TEST(Conversions, ToUnsignedCodesFollowNoReluThatTheAssemblerCouldMerge) {
  const auto code_for = [](DType type) {
    const plan::Plan plan =
        test::random_convolution({.epilogue = {.relu = true, .outputs = {{type}}}});
    return translate_epilogue(plan.layers.front().head()).function;
  };
  EXPECT_THAT(code_for(DType::u8), testing::HasSubstr("fmaxf(r1, scalar["));
  EXPECT_THAT(code_for(DType::i8), testing::HasSubstr("fmaxf(r1, 0.0f)"));
}

INSTANTIATE_TEST_SUITE_P(Layers, EveryTactic, testing::ValuesIn(test::layer_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace qfuse::cuda
