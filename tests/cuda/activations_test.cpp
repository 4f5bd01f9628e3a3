// The steps that activations lower to, each as one output of a pointwise layer.

#include <gmock/gmock.h>

#include <cmath>
#include <limits>
#include <numbers>

#include "core/elements.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/jit/epilogue_code.h"
#include "cuda/jit/nvrtc.h"
#include "cuda/program.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse::cuda {
namespace {

using namespace plan;
using Function = Curve::Function;
using Limits = std::numeric_limits<float>;

constexpr std::int64_t kChannels = 4;
constexpr std::int64_t kPixels = 8192;

/// Magnitudes from denormal to 1e37 in both signs, special values, then an even sweep of [-8, 8].
std::vector<float> wide_range() {
  std::vector<float> values{Limits::quiet_NaN(), Limits::infinity(), -Limits::infinity(), 0, -0.0F};
  for (int step = -420; step <= 370; ++step) {
    const auto magnitude = static_cast<float>(std::pow(10, step / 10.0));
    values.insert(values.end(), {magnitude, -magnitude});
  }
  const std::int64_t rest = kChannels * kPixels - std::ssize(values);
  for (std::int64_t i = 0; i < rest; ++i)
    values.push_back(16 * static_cast<float>(i) / static_cast<float>(rest) - 8);
  return values;
}

/// Stores each result as `type`.
Plan layer_of(Epilogue epilogue, DType type) {
  if (is_integer_code(type))
    for (Register& result : epilogue.results) result = epilogue.add(Round{result, type});
  Plan plan = test::random_pointwise(
      {.channels = kChannels,
       .size = {1, 1, kPixels},
       .input = {DType::f32},
       .epilogue = {.outputs = std::vector(epilogue.results.size(), test::TensorCase{type})}});
  plan.layers.front().stages.front().epilogue = std::move(epilogue);
  return plan;
}

Epilogue exact_steps() {
  Epilogue e;
  const Register x = e.add(Affine{0, {21.3F}, {0.4F}});
  const Register gate = e.add(Activate{e.add(Affine{x, {0.0078F}, {0.5F}}), Activation::saturate});
  e.results = {e.add(Activate{e.add(Clamp{x, -HUGE_VALF, 100.2F}), Activation::relu}),
               e.add(Activate{0, Activation::saturate}),
               e.add(Clamp{0, -1.5F, 0}),
               e.add(Clamp{x, -20, HUGE_VALF}),
               e.add(Leak{x, {0.1F}}),
               e.add(Leak{x, {0.25F, -1, 0, 1.5F}}),
               gate,
               e.add(Multiply{x, gate}),
               e.add(Quotient{x, 0})};
  return e;
}

Epilogue approximate_steps(float gain) {
  Epilogue e;
  const Register exponent = e.add(Affine{0, {-std::numbers::log2e_v<float>}, {0}});
  e.results = {e.add(Curve{exponent, Function::logistic, gain}),
               e.add(Curve{0, Function::swish, -gain}), e.add(Power{0, 1.5F}), e.add(Power{0, -3})};
  for (const Function function : {Function::tanh, Function::erf, Function::gelu,
                                  Function::gelu_tanh, Function::softplus, Function::mish})
    e.results.push_back(e.add(Curve{0, function, gain}));
  return e;
}

/// Calls compare(GPU's, CPU's) for each output.
void on_both(const Plan& plan, const std::function<void(const Tensor&, const Tensor&)>& compare) {
  const std::vector inputs{from_floats(DType::f32, plan.inputs.front().shape, wide_range())};
  const std::vector<Tensor> expected = test::run_plan(*cpu::make_backend(), plan, inputs);
  const std::vector<Tensor> actual = test::run_plan(*make_backend({}), plan, inputs);
  for (std::size_t i = 0; i < actual.size(); ++i) {
    SCOPED_TRACE(formatted("result {}", i));
    compare(actual[i], expected[i]);
  }
}

/// The elements that differ by more than `tolerance`, relative to the larger of the expected
/// magnitude and `floor`. Any NaN equals any other.
std::int64_t count_beyond(const Tensor& actual, const Tensor& expected, float tolerance,
                          float floor) {
  const std::vector<float> found = to_floats(actual);
  const std::vector<float> wanted = to_floats(expected);
  std::int64_t count = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (found[i] == wanted[i] || (std::isnan(found[i]) && std::isnan(wanted[i]))) continue;
    const float error = std::abs(found[i] - wanted[i]) / std::max(std::abs(wanted[i]), floor);
    if (!(error <= tolerance)) ++count;
  }
  return count;
}

TEST(Activations, EveryStepCompiles) {
  for (const Epilogue& epilogue : {exact_steps(), approximate_steps(1)}) {
    const Layer layer = layer_of(epilogue, DType::i8).layers.front();
    const Target target = Target::typical(90);
    EXPECT_THAT(compile_cubin(find_candidates(layer, target).tactics.at(0)->source(layer), target),
                testing::StartsWith("\177ELF"));
  }
}

TEST(Activations, ExactStepsAgreeWithTheCpuOnTheGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  for (const DType type : {DType::f32, DType::i8})
    on_both(layer_of(exact_steps(), type), [](const Tensor& actual, const Tensor& expected) {
      EXPECT_EQ(count_beyond(actual, expected, 0, 0), 0) << test::difference(actual, expected);
    });
}

TEST(Activations, CurvesAgreeWithTheCpuOnTheGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  // FP32's bound, for each element. Below the floor the back ends flush to zero at different
  // points.
  on_both(layer_of(approximate_steps(0.7F), DType::f32),
          [](const Tensor& actual, const Tensor& expected) {
            EXPECT_EQ(count_beyond(actual, expected, 1e-5F, 1e-15F), 0);
          });
  on_both(layer_of(approximate_steps(23.7F), DType::i8), [](const Tensor& actual,
                                                            const Tensor& expected) {
    EXPECT_LE(count_beyond(actual, expected, 0, 0), expected.size() / 1000);
    EXPECT_EQ(count_beyond(actual, expected, 1.0F / 256, 256), 0) << "more than one code off";
  });
}

/// The sums of a convolution of codes, spread over about [-8, 8], through a curve.
Plan convolution_with(Function function, DType type) {
  Plan plan = test::random_convolution(
      {.channels = 32, .filters = 64, .size = {1, 48, 48}, .epilogue = {.outputs = {{type}}}});
  Epilogue e;
  const Register y = e.add(Curve{e.add(Affine{0, {1e-4F}, {0.3F}}), function, 17.3F});
  e.results = {is_integer_code(type) ? e.add(Round{y, type}) : y};
  plan.layers.front().stages.front().epilogue = std::move(e);
  return plan;
}

TEST(Activations, AreCoarseOnlyWhereARoundingHidesThat) {
  const auto is_coarse = [](const Plan& plan) {
    return translate_epilogue(plan.layers.front().head()).function.find("coarse_") !=
           std::string::npos;
  };
  EXPECT_TRUE(is_coarse(convolution_with(Function::swish, DType::i8)));
  EXPECT_TRUE(is_coarse(convolution_with(Function::gelu, DType::f16)));
  EXPECT_FALSE(is_coarse(convolution_with(Function::swish, DType::f32)));
  EXPECT_FALSE(is_coarse(layer_of(approximate_steps(1), DType::i8)));

  Epilogue magnified;
  const Register swish = magnified.add(Curve{0, Function::swish});
  magnified.results = {magnified.add(Quotient{0, swish})};
  EXPECT_FALSE(is_coarse(layer_of(magnified, DType::f16)));
}

TEST(Activations, CoarseCurvesFlipFewCodesOnTheGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  for (const Function function : {Function::swish, Function::gelu, Function::gelu_tanh}) {
    const Plan plan = convolution_with(function, DType::i8);
    const std::vector<Tensor> inputs = test::random_inputs(plan, 1);
    const Tensor expected = test::run_plan(*cpu::make_backend(), plan, inputs).front();
    const Tensor actual = test::run_plan(*make_backend({}), plan, inputs).front();
    EXPECT_LE(count_beyond(actual, expected, 0, 0), expected.size() / 5000);
    EXPECT_EQ(count_beyond(actual, expected, 1.0F / 256, 256), 0) << "more than one code off";
  }
}

TEST(Activations, CoarseCurvesKeepTheRangeOfBfloat16OnTheGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  Epilogue e;
  for (const Function function : {Function::swish, Function::gelu, Function::gelu_tanh})
    e.results.push_back(e.add(Curve{0, function}));
  // One step of the type, and in the negative tail 3e-5.
  on_both(layer_of(e, DType::bf16), [](const Tensor& actual, const Tensor& expected) {
    EXPECT_EQ(count_beyond(actual, expected, 1.0F / 128, 4e-3F), 0);
  });
}

}  // namespace
}  // namespace qfuse::cuda
