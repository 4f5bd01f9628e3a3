#include <gtest/gtest.h>

#include <array>
#include <cmath>
#include <limits>
#include <random>

#include "core/elements.h"
#include "cpu/backend.h"
#include "cpu/reference.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse::test {
namespace {

using enum DType;
using Kind = plan::Pooling::Kind;

constexpr Layout kChannelsFirst{.channels_first = true};
constexpr Layout kDense{.pitch_alignment = 1};
constexpr Layout kSlice{.channel_offset = 3, .extra_pitch = 2, .pitch_alignment = 1};
const WindowCase k3x3{.kernel = {1, 3, 3}, .padding = {0, 1, 1}};
const EpilogueCase kToFloat{.outputs = {{f32}}};

/// The bound for one FP32 layer, whose sums may be in any order.
constexpr double kFloatSums = 1e-5;

/// Runs on every instruction set of this processor. Without a tolerance, all bits must agree.
void expect_as_reference(const plan::Plan& plan, const std::vector<Tensor>& inputs,
                         double tolerance = 0) {
  const std::vector<Tensor> expected = run_reference(plan, inputs);
  for (const cpu::InstructionSet& set : cpu::available_instruction_sets()) {
    SCOPED_TRACE(set.name);
    const std::vector<Tensor> actual = run_plan(*cpu::make_backend(set, 1), plan, inputs);
    ASSERT_EQ(actual.size(), expected.size());
    for (std::size_t index = 0; index < actual.size(); ++index) {
      if (tolerance == 0) {
        EXPECT_EQ(difference(actual[index], expected[index]), "");
      } else {
        EXPECT_LT(relative_l2(actual[index], expected[index]), tolerance);
      }
    }
  }
}

void expect_as_reference(const plan::Plan& plan, double tolerance = 0) {
  expect_as_reference(plan, random_inputs(plan, plan.batch), tolerance);
}

/// Any rank, window and layout, with channel counts on both sides of vectors and tiles.
ConvCase random_case(std::uint32_t seed) {
  std::mt19937 random(seed);
  const auto up_to = [&](std::uint32_t most) {
    return static_cast<std::int32_t>(1 + random() % most);
  };
  const auto layout = [&] {
    return std::array{Layout{}, kChannelsFirst, kDense, kSlice}[random() % 4];
  };
  const auto codes = [&] {
    const DType type = up_to(2) == 1 ? i8 : u8;
    return TensorCase{type, code_range(type).lowest + up_to(256) - 1, layout()};
  };
  ConvCase conv{.batch = up_to(2), .groups = up_to(2) == 1 ? 1 : up_to(6), .seed = seed};
  conv.channels = conv.groups * up_to(conv.groups == 1 ? 20 : 5);
  conv.filters = conv.groups * up_to(conv.groups == 1 ? 70 : 9);
  conv.window.pad_after.emplace();
  const int rank = up_to(3);
  for (int axis = 3 - rank; axis < 3; ++axis) {
    WindowCase& window = conv.window;
    window.kernel[axis] = up_to(rank == 3 ? 2 : 4);
    window.stride[axis] = up_to(3);
    window.dilation[axis] = up_to(2);
    window.padding[axis] = up_to(3) - 1;
    (*window.pad_after)[axis] = up_to(3) - 1;
    conv.size[axis] = (window.kernel[axis] - 1) * window.dilation[axis] + up_to(rank == 1 ? 40 : 4);
  }
  conv.input = codes();
  conv.weight_type = codes().type;
  conv.weight_zero_points = up_to(2) == 1;
  conv.epilogue = {.relu = up_to(2) == 1, .outputs = {codes(), {f32, 0, layout()}}};
  if (up_to(2) == 1) conv.epilogue.residual = codes();
  conv.epilogue.divide = up_to(2) == 1;
  return conv;
}

TEST(CpuConvolution, IsExactOnRandomCodeLayers) {
  for (std::uint32_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    expect_as_reference(random_convolution(random_case(seed)));
  }
}

TEST(CpuConvolution, IsCloseOnRandomFloatLayers) {
  for (std::uint32_t seed = 100; seed < 140; ++seed) {
    SCOPED_TRACE(seed);
    ConvCase conv = random_case(seed);
    conv.input = {seed % 2 == 0 ? f32 : f16, 0, conv.input.layout};
    conv.weight_zero_points = false;
    conv.epilogue.outputs = {conv.epilogue.outputs.back()};
    expect_as_reference(random_convolution(conv), kFloatSums);
  }
}

TEST(CpuConvolution, DoesNotSaturateOnExtremeCodes) {
  for (const DType input : {i8, u8}) {
    for (const DType weights : {i8, u8}) {
      const plan::Plan plan = random_convolution({.channels = 130,
                                                  .filters = 9,
                                                  .size = {1, 3, 3},
                                                  .window = k3x3,
                                                  .input = {input},
                                                  .weight_type = weights,
                                                  .extreme_weights = true,
                                                  .epilogue = kToFloat});
      expect_as_reference(plan, random_inputs(plan, 1, 1, Codes::extreme));
    }
  }
}

TEST(CpuConvolution, CoversSeveralBlocksOfPixelsAndPanelsOfFilters) {
  expect_as_reference(random_convolution({.batch = 2,
                                          .channels = 10,
                                          .filters = 266,
                                          .groups = 2,
                                          .size = {1, 7, 15},
                                          .weight_zero_points = true,
                                          .epilogue = {.residual = TensorCase{}, .relu = true}}));
}

TEST(CpuConvolution, RunsAStemAndAClassifier) {
  expect_as_reference(random_convolution(
      {.channels = 3,
       .filters = 16,
       .size = {1, 17, 19},
       .window = {.kernel = {1, 7, 7}, .stride = {1, 2, 2}, .padding = {0, 3, 3}}}));
  expect_as_reference(random_convolution(
      {.batch = 7, .channels = 301, .filters = 100, .epilogue = {.outputs = {{f32, 0, kDense}}}}));
}

TEST(CpuConvolution, RunsDepthwiseLayers) {
  const WindowCase window{
      .kernel = {2, 3, 3}, .stride = {1, 2, 1}, .dilation = {1, 1, 2}, .padding = {1, 1, 3}};
  for (const TensorCase& input : {TensorCase{u8, 77}, TensorCase{i8, -5, kChannelsFirst},
                                  TensorCase{f16, 0, kSlice}, TensorCase{f32}}) {
    const bool codes = is_integer_code(input.type);
    expect_as_reference(random_convolution({.channels = 83,
                                            .filters = 83,
                                            .groups = 83,
                                            .size = {2, 5, 4},
                                            .window = window,
                                            .input = input,
                                            .weight_zero_points = codes,
                                            .channel_zero_points = input.type == i8,
                                            .epilogue = kToFloat}),
                        codes ? 0 : kFloatSums);
  }
}

TEST(CpuConvolution, IsExactOnDepthwiseSumsThatAFloatCannotAccumulate) {
  const plan::Plan plan = random_convolution({.channels = 6,
                                              .filters = 6,
                                              .groups = 6,
                                              .size = {1, 1, 3003},
                                              .window = {.kernel = {1, 1, 3001}},
                                              .input = {u8},
                                              .weight_type = u8,
                                              .extreme_weights = true,
                                              .epilogue = kToFloat});
  expect_as_reference(plan, random_inputs(plan, 1, 1, Codes::extreme));
}

TEST(CpuConvolution, KeepsAnInfinityWithinItsGroup) {
  const plan::Plan plan = random_convolution(
      {.channels = 4, .filters = 4, .groups = 2, .input = {f32}, .epilogue = kToFloat});
  std::vector<Tensor> inputs = random_inputs(plan, 1);
  inputs[0].values<float>()[2] = std::numeric_limits<float>::infinity();
  const std::vector<float> output = to_floats(run_plan(*cpu::make_backend(), plan, inputs)[0]);
  EXPECT_TRUE(std::isfinite(output[0]) && std::isfinite(output[1]));
  EXPECT_TRUE(std::isinf(output[2]) && std::isinf(output[3]));
}

TEST(CpuPooling, HandlesPaddingAndWindowsThatReachBeyondIt) {
  const WindowCase window{.kernel = {2, 3, 3},
                          .stride = {1, 2, 2},
                          .dilation = {1, 1, 2},
                          .padding = {0, 1, 2},
                          .pad_after = plan::Spatial{1, 1, 0},
                          .ceil_mode = true};
  for (const TensorCase& input : {TensorCase{i8}, TensorCase{u8, 99, kChannelsFirst},
                                  TensorCase{f16, 0, kSlice}, TensorCase{f32, 0, kDense}}) {
    PoolCase pool{.batch = 2, .channels = 70, .size = {2, 4, 6}, .window = window, .input = input};
    expect_as_reference(random_pooling(pool));
    pool.kind = Kind::average;
    expect_as_reference(random_pooling(pool));
    pool.count_padding = true;
    expect_as_reference(random_pooling(pool));
  }
}

TEST(CpuPooling, SumsCodesExactlyBeyondAFloatsPrecision) {
  const plan::Spatial size{1, 400, 400};
  expect_as_reference(random_pooling({.size = size,
                                      .window = {.kernel = size},
                                      .kind = Kind::average,
                                      .input = {u8, 0, kDense},
                                      .epilogue = kToFloat}));
}

TEST(CpuPointwise, ConvertsBetweenAllTypesAndLayouts) {
  for (const DType type : {i8, u8, f16, f32}) {
    for (const Layout& layout : {Layout{}, kChannelsFirst, kSlice}) {
      const EpilogueCase epilogue{
          .residual = TensorCase{type, 0, layout},
          .outputs = {{i8, -3, kSlice}, {u8, 200, kChannelsFirst}, {f16}, {f32, 0, kDense}}};
      expect_as_reference(random_pointwise({.batch = 2,
                                            .channels = 67,
                                            .size = {2, 3, 5},
                                            .input = {type, 0, layout},
                                            .epilogue = epilogue}));
    }
  }
}

TEST(CpuPointwise, BroadcastsAConstant) {
  plan::Plan plan =
      random_pointwise({.batch = 2,
                        .channels = 19,
                        .size = {1, 3, 40},
                        .epilogue = {.residual = TensorCase{f32, 0, kChannelsFirst}}});
  const Tensor content = random_inputs(plan, 2)[1];
  plan::View& operand = plan.layers[0].stages[0].operands[0];
  plan.buffers[operand.buffer] = {plan::Buffer::Role::constant, std::ssize(content.bytes()),
                                  content};
  plan.inputs.pop_back();
  operand.stride = {.batch = 0, .channels = 1, .spatial = {0, 0, 0}};
  expect_as_reference(plan);
  operand.stride = {.batch = 0, .channels = 0, .spatial = {0, 0, 1}};
  expect_as_reference(plan);
}

/// Checks an epilogue over `values`, in place of a pointwise layer's own.
void expect_epilogue(const std::vector<float>& values, const plan::Epilogue& epilogue,
                     const std::vector<TensorCase>& outputs) {
  const std::int64_t count = std::ssize(values);
  plan::Plan plan = random_pointwise(
      {.channels = count, .input = {f32, 0, kDense}, .epilogue = {.outputs = outputs}});
  plan.layers[0].stages.front().epilogue = epilogue;
  expect_as_reference(plan, {from_floats(f32, {1, count}, values)});
}

TEST(CpuEpilogue, RoundsTiesLimitsAndSpecialValues) {
  using Limits = std::numeric_limits<float>;
  std::vector<float> values{Limits::quiet_NaN()};
  for (const float value : {0.0F, 0.25F, 0.49999997F, 0.5F, 1.5F, 2.5F, 126.5F, 127.5F, 128.5F,
                            254.5F, 255.5F, 2049.0F, 2051.0F, 65520.0F, 3e9F, 0x1.8p-24F,
                            Limits::denorm_min(), Limits::max(), Limits::infinity()})
    values.insert(values.end(), {value, -value});
  for (const plan::Step& step : std::vector<plan::Step>{
           plan::Round{0, i8, 0}, plan::Round{0, i8, -7}, plan::Round{0, u8, 0},
           plan::Round{0, u8, 255}, plan::Round{0, f16}, plan::Activate{0, plan::Activation::relu},
           plan::Affine{0, {0.5F}, {-0.0F}}, plan::Divide{0, {3}},
           plan::Activate{0, plan::Activation::saturate}, plan::Clamp{0, -1.5F, 0},
           plan::Clamp{0, -HUGE_VALF, 6}, plan::Clamp{0, 2, HUGE_VALF}, plan::Leak{0, {0.1F}},
           plan::Multiply{0, 0}, plan::Quotient{0, 0}, plan::Power{0, 2.5F}})
    expect_epilogue(values, {.steps = {plan::Source{}, step}, .results = {1}}, {{f32}});
}

TEST(CpuEpilogue, CurvesAreAccurateForEveryMagnitude) {
  std::vector<float> values{NAN, HUGE_VALF, -HUGE_VALF, 0};
  for (int step = -1500; step <= 1500; ++step) {
    const auto magnitude = static_cast<float>(std::pow(10, step / 50.0));
    values.insert(values.end(), {magnitude, -magnitude});
  }
  const std::int64_t count = std::ssize(values);
  const std::vector inputs{from_floats(f32, {1, count}, values)};
  plan::Plan plan =
      random_pointwise({.channels = count, .input = {f32, 0, kDense}, .epilogue = kToFloat});
  using Function = plan::Curve::Function;
  for (const Function function :
       {Function::logistic, Function::swish, Function::tanh, Function::erf, Function::gelu,
        Function::gelu_tanh, Function::softplus, Function::mish}) {
    plan.layers[0].stages.front().epilogue = {{plan::Source{}, plan::Curve{0, function, -1.5F}},
                                              {1}};
    const std::vector<float> wanted = to_floats(run_reference(plan, inputs).front());
    for (const cpu::InstructionSet& set : cpu::available_instruction_sets()) {
      const std::vector<float> found =
          to_floats(run_plan(*cpu::make_backend(set, 1), plan, inputs).front());
      for (std::size_t i = 0; i < values.size(); ++i) {
        if (found[i] == wanted[i] || (std::isnan(found[i]) && std::isnan(wanted[i]))) continue;
        // Relative to the result, but for the tails that vanish.
        const float size = std::max(std::abs(wanted[i]), std::abs(values[i]) > 1 ? 0.5F : 0);
        ASSERT_LE(std::abs(found[i] - wanted[i]) / size, 2e-6)
            << set.name << ": function " << static_cast<int>(function) << " of " << values[i];
      }
    }
  }
}

TEST(CpuEpilogue, RoundsAFusedMultiplyAddOnce) {
  // The product is 1 + 2^-11 + 2^-24, and rounding it would lose all that remains of the sum.
  constexpr float kFactor = 1 + 0x1p-12F;
  plan::Epilogue epilogue;
  const plan::Register bias = epilogue.add(plan::Affine{0, {0}, {-1 - 0x1p-11F}});
  epilogue.results = {epilogue.add(plan::Affine{0, {kFactor}, {-1 - 0x1p-11F}}),
                      epilogue.add(plan::ScaledSum{0, kFactor, bias})};
  expect_epilogue({kFactor}, epilogue, {{f32}, {f32}});
}

TEST(CpuEpilogue, KeepsRegistersThatAreUsedAgain) {
  plan::Epilogue epilogue;
  const plan::Register half = epilogue.add(plan::Divide{0, {2, 4, 8}});
  const plan::Register relu = epilogue.add(plan::Activate{half, plan::Activation::relu});
  const plan::Register sum = epilogue.add(plan::ScaledSum{relu, 3, half});
  epilogue.results = {epilogue.add(plan::ScaledSum{sum, 5, sum}), 0, relu};
  expect_epilogue({-1, 2, 3}, epilogue, {{f32}, {f16}, {f32}});
}

}  // namespace
}  // namespace qfuse::test
