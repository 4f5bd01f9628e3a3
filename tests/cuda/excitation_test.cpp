// Every form and tactic of a squeeze-and-excitation block against the CPU's four layers.

#include "plan/fuse/excitation.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <set>

#include "core/elements.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/jit/nvrtc.h"
#include "cuda/program.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse::cuda {
namespace {

using enum DType;
using test::TensorCase;

struct Case {
  std::string name;
  test::ExcitationCase block;
  int compiled_for = 90;

  friend std::ostream& operator<<(std::ostream& out, const Case& each) { return out << each.name; }
};

constexpr test::Layout kFirst{.channels_first = true};
constexpr test::Layout kUnaligned{.channel_offset = 3, .extra_pitch = 2, .pitch_alignment = 1};

// clang-format off
std::vector<Case> cases() {
  return {
    {"large_plane", {.batch = 2, .channels = 32, .hidden = 8, .size = {1, 112, 112}, .input = {f16}, .averaged = TensorCase{}, .gate = {f16}}},
    {"small_plane", {.batch = 32, .channels = 1152, .hidden = 48, .size = {1, 7, 7}, .input = {f16}, .averaged = TensorCase{}, .gate = {f16}}},
    {"wide_products", {.batch = 9, .channels = 960, .hidden = 240, .size = {1, 5, 3}, .averaged = TensorCase{}}, 75},
    {"fp8", {.batch = 2, .channels = 38, .hidden = 10, .size = {1, 5, 7}, .input = {f32}, .averaged = TensorCase{f8e4m3}, .pooled = {f8e4m3}, .activated = {f8e4m3},
             .epilogue = {.outputs = {{f32}}}}},
    {"zero_points", {.batch = 3, .channels = 72, .hidden = 6, .size = {3, 13, 11}, .input = {u8, 120}, .pooled = {u8, 131}, .activated = {i8, -20}, .gate = {i8},
                     .epilogue = {.residual = TensorCase{u8, 9}, .relu = true, .outputs = {{u8, 7}, {f16}}}}, 120},
    {"unaligned", {.batch = 2, .channels = 131, .hidden = 17, .size = {1, 3, 3}, .input = {f32, 0, kFirst}, .averaged = TensorCase{i8, 5, kUnaligned},
                   .epilogue = {.outputs = {{i8, 0, kUnaligned}, {f32, 0, kFirst}}, .divide = true}}},
    {"halves", {.batch = 5, .channels = 269, .hidden = 11, .size = {2, 9, 7}, .input = {f16}, .pooled = {f16}, .activated = {f16}, .gate = {f16},
                .epilogue = {.outputs = {{f16}}}}, 80},
    {"bf16", {.batch = 2, .channels = 37, .hidden = 11, .size = {1, 9, 7}, .input = {bf16}, .pooled = {bf16}, .activated = {bf16}, .gate = {bf16},
              .epilogue = {.outputs = {{bf16}}}}},
    {"floats", {.channels = 4500, .hidden = 70, .size = {1, 2, 3}, .input = {f32}, .pooled = {f32}, .activated = {f32}, .epilogue = {.outputs = {{f32}}}}},
    {"one_channel", {.batch = 2, .channels = 1, .hidden = 3, .size = {1, 1, 301}, .pooled = {i8}, .activated = {f32}, .epilogue = {.outputs = {{f32}}}}},
  };
}
// clang-format on

plan::Plan with_dynamic_batch(test::ExcitationCase block) {
  block.dynamic_batch = true;
  return test::random_excitation(block);
}

class Excitation : public testing::TestWithParam<Case> {
 protected:
  /// The layers apart, with the pool fused, with the multiply fused, and with both.
  std::vector<plan::Form> forms() const {
    const plan::Options options;
    graph::Remarks remarks;
    plan::Plan plan = plan_;
    return plan::excitation_matches(plan::Survey(plan, options, remarks)).at(0).forms;
  }

  /// Sums of codes agree bit for bit. Floats get the design's bounds for one layer.
  void expect_agreement(const Tensor& actual, const Tensor& expected) const {
    const test::ExcitationCase& block = GetParam().block;
    if (is_integer_code(block.activated.type))
      EXPECT_EQ(test::difference(actual, expected), "");
    else
      EXPECT_LE(test::relative_l2(actual, expected), is_half(block.activated.type) ? 2e-3 : 1e-5);
  }

  const plan::Plan plan_ = with_dynamic_batch(GetParam().block);
};

/// The index of the layer under test: the excitation, or else the pool.
std::size_t subject_of(const plan::Form& form) {
  return std::ranges::max_element(form.layers, {},
                                  [](const plan::Layer& layer) { return layer.stages.size(); }) -
         form.layers.begin();
}

Tactics tactics_of(const plan::Layer& layer, const Target& target) {
  Tactics tactics = find_candidates(layer, target).tactics;
  std::erase_if(tactics, [](const auto& tactic) { return tactic->family() == kPooling.name; });
  return tactics;
}

TEST_P(Excitation, EveryFormHasAFewTacticsOnEveryTarget) {
  ASSERT_EQ(forms().size(), 4U);
  for (const plan::Form& form : forms())
    for (const int sm : {75, 80, 86, 90, 100, 120}) {
      const plan::Layer& layer = form.layers[subject_of(form)];
      const Target target = Target::typical(sm);
      std::set<std::string> names;
      for (const auto& tactic : tactics_of(layer, target)) {
        EXPECT_TRUE(names.insert(tactic->name()).second) << tactic->name();
        EXPECT_LE(tactic->grid(layer, 1).shared_bytes, target.shared_bytes_per_block(1));
        EXPECT_LE(tactic->grid(layer, 1).cluster, sm >= 90 ? 8 : 1);
      }
      EXPECT_THAT(names.size(), testing::AllOf(testing::Ge(1U), testing::Le(8U))) << "sm_" << sm;
    }
}

TEST_P(Excitation, TheWholeBlockAndOneOtherFormCompile) {
  const Target target = Target::typical(GetParam().compiled_for);
  const std::vector<plan::Form> all = forms();
  for (const plan::Form& form : {all.back(), all.at(GetParam().block.batch % 3)}) {
    const plan::Layer& layer = form.layers[subject_of(form)];
    EXPECT_THAT(compile_cubin(tactics_of(layer, target).at(0)->source(layer), target),
                testing::AnyOf(testing::StartsWith("\177ELF"), testing::HasSubstr(".entry")));
  }
}

TEST_P(Excitation, AgreesWithTheCpuOnTheGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  const Target target = Device(0).target();
  const Toolchain toolchain{.target = target,
                            .cache = std::make_shared<Cache>("", plan::KernelArchive{}, nullptr)};

  std::vector<std::shared_ptr<const plan::Program>> programs;
  std::vector<std::string> names;
  std::vector<std::string> sources;
  for (const plan::Form& form : forms()) {
    plan::Plan plan = plan_;
    plan.layers = form.layers;
    std::vector<Choice> matches;
    for (const plan::Layer& layer : plan.layers)
      matches.push_back({find_candidates(layer, target).tactics.at(0)});

    // The tactics for a GPU without clusters, and with little shared memory, run on any other.
    const std::size_t subject = subject_of(form);
    Tactics tactics = tactics_of(plan.layers[subject], target);
    tactics.push_back(tactics_of(plan.layers[subject], Target::typical(75)).at(0));
    for (const auto& tactic : tactics) {
      matches[subject] = {tactic};
      programs.push_back(make_program(toolchain, plan, matches));
      names.push_back(
          formatted("{} as layer {} of {}", tactic->name(), subject + 1, matches.size()));
      sources.push_back(tactic->source(plan.layers[subject]));
    }
  }
  compile_all(sources, target, *toolchain.cache, nullptr);

  const auto gpu = make_backend({});
  for (const std::int64_t batch : {plan_.batch, 2 * plan_.batch + 1}) {
    const std::vector<Tensor> inputs = test::random_inputs(plan_, batch);
    const std::vector<Tensor> expected = test::run_plan(*cpu::make_backend(), plan_, inputs);
    for (std::size_t i = 0; i < programs.size(); ++i) {
      SCOPED_TRACE(formatted("{} at batch {}", names[i], batch));
      const std::vector<Tensor> actual = test::run_program(*gpu, *programs[i], inputs);
      for (std::size_t output = 0; output < actual.size(); ++output)
        expect_agreement(actual[output], expected[output]);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Blocks, Excitation, testing::ValuesIn(cases()),
                         testing::PrintToStringParamName());

TEST(ExcitationFamily, RefusesWeightsWithZeroPoints) {
  plan::Plan plan = test::random_excitation({.channels = 8, .hidden = 2, .size = {1, 3, 3}});
  std::get<plan::Convolution>(plan.layers[1].stages.front().operation).weight_zero_points = {3, -4};
  const plan::Options options;
  graph::Remarks remarks;
  const plan::Match match = plan::excitation_matches(plan::Survey(plan, options, remarks)).at(0);
  const Candidates found = find_candidates(match.forms.back().layers.at(0), Target::typical(90));
  EXPECT_THAT(found.tactics, testing::IsEmpty());
  EXPECT_THAT(found.note, testing::HasSubstr("weights that fit int8"));
}

}  // namespace
}  // namespace qfuse::cuda
