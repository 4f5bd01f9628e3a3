#include "cuda/jit/lookups.h"

#include <gmock/gmock.h>

#include <numeric>

#include "core/elements.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse::cuda {
namespace {

using namespace plan;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;
using Function = Curve::Function;

/// Each number from -300 to 299.5 in steps of a half, so that all codes and all ties occur.
constexpr std::int64_t kNumbers = 1200;

Plan layer_on_numbers(Epilogue epilogue, DType result_type) {
  Plan plan = test::random_pointwise({.channels = 1,
                                      .size = {1, 1, kNumbers},
                                      .input = {DType::f32, 0, {.channels_first = true}},
                                      .epilogue = {.outputs = {{result_type}}}});
  plan.layers.front().stages.front().epilogue = std::move(epilogue);
  return plan;
}

std::vector<float> run_on(Backend& backend, const Plan& plan, const std::vector<float>& numbers) {
  const std::vector inputs{from_floats(DType::f32, plan.inputs.front().shape, numbers)};
  return to_floats(test::run_plan(backend, plan, inputs).front());
}

/// A HardSwish with a Q/DQ pair around each of its operators. All its steps are exact.
Epilogue hard_swish_of_codes(DType type, std::int32_t zero_point) {
  Epilogue e;
  const Register code = e.add(Round{0, type, zero_point});
  const Register x = e.add(Affine{code, {0.047F}, {-0.047F * static_cast<float>(zero_point)}});
  const Register line = e.add(Activate{e.add(Affine{x, {1 / 6.0F}, {0.5F}}), Activation::saturate});
  const Register gate = e.add(Round{e.add(Affine{line, {255}, {0}}), DType::u8});
  e.results = {e.add(Round{e.add(Divide{e.add(Multiply{x, gate}), {7.3F}}), type, 9})};
  return e;
}

Epilogue curve_of_codes(Function function, std::vector<float> scale = {0.05F}) {
  Epilogue e;
  const Register x = e.add(Affine{e.add(Round{0, DType::u8}), std::move(scale), {-6}});
  e.results = {e.add(Curve{x, function, 1.5F})};
  return e;
}

TEST(Lookups, ReplaceAllThatFollowsFromOneCode) {
  const Epilogue epilogue = hard_swish_of_codes(DType::u8, 114);
  EXPECT_THAT(find_lookups(epilogue), ElementsAre(Pair(epilogue.results.front(), 1)));
}

TEST(Lookups, EndWhereAnOperandJoins) {
  Epilogue e = curve_of_codes(Function::swish);
  const Register curve = e.results.front();
  e.results = {e.add(ScaledSum{e.add(Load{0}), 0.5F, curve})};
  EXPECT_THAT(find_lookups(e), ElementsAre(Pair(curve, 1)));
}

TEST(Lookups, HoldCodesAsBytesAndLeaveTheirLastDequantizing) {
  Epilogue e = hard_swish_of_codes(DType::u8, 114);
  const Register code = e.results.front();
  e.results = {e.add(Affine{code, {0.3F}, {-2.7F}})};
  EXPECT_THAT(find_lookups(e), ElementsAre(Pair(code, 1)));
  EXPECT_EQ(entry_type(e.steps[code]), DType::u8);
}

TEST(Lookups, LeaveStepsThatAreQuickOrDifferBetweenChannels) {
  Epilogue requantizing;
  const Register code = requantizing.add(Round{0, DType::i8});
  requantizing.results = {
      requantizing.add(Round{requantizing.add(Affine{code, {0.7F}, {0}}), DType::i8})};
  EXPECT_THAT(find_lookups(requantizing), IsEmpty());
  EXPECT_THAT(find_lookups(curve_of_codes(Function::swish, {0.1F, 0.2F, 0.3F, 0.4F})), IsEmpty());
}

TEST(Lookups, HoldEachCurveAsTheCpuComputesIt) {
  std::vector<float> codes(kNumbers);
  std::iota(codes.begin(), codes.end(), 0.0F);
  for (const Function function :
       {Function::logistic, Function::swish, Function::tanh, Function::erf, Function::gelu,
        Function::gelu_tanh, Function::softplus, Function::mish}) {
    const Plan plan = layer_on_numbers(curve_of_codes(function), DType::f32);
    std::vector<float> computed = run_on(*cpu::make_backend(), plan, codes);
    computed.resize(kEntriesOfALookup);
    Tensor entries(DType::f32, {kEntriesOfALookup});
    std::ranges::copy(lookup_entries(plan.layers.front()), entries.bytes().begin());
    EXPECT_THAT(to_floats(entries), testing::Pointwise(testing::FloatNear(3e-6F), computed))
        << "function " << static_cast<int>(function);
  }
}

TEST(Lookups, OfExactStepsAgreeWithTheCpuOnTheGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  std::vector<float> numbers{NAN, HUGE_VALF, -HUGE_VALF, 1e30F, -1e30F};
  while (std::ssize(numbers) < kNumbers)
    numbers.push_back(static_cast<float>(numbers.size()) / 2 - 300);
  for (const auto& [type, zero_point] : {std::pair{DType::u8, 113}, {DType::i8, -20}}) {
    const Plan plan = layer_on_numbers(hard_swish_of_codes(type, zero_point), type);
    EXPECT_EQ(run_on(*make_backend({}), plan, numbers),
              run_on(*cpu::make_backend(), plan, numbers));
  }
}

}  // namespace
}  // namespace qfuse::cuda
