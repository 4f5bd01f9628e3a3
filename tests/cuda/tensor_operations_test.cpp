// The kernels of plan/ir/tensor_operations.h, in layouts and with tactics that small graphs do not
// reach. tests/networks/test_tensor_operations.py covers each operator.

#include <gmock/gmock.h>

#include <optional>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/program.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse::cuda {
namespace {

struct Side {
  std::int64_t channels;
  plan::Spatial size;
  test::TensorCase tensor{DType::f32};
};

struct OperationCase {
  std::string name;
  plan::Operation operation;
  Side input;
  Side output;
  std::optional<Side> operand;

  friend std::ostream& operator<<(std::ostream& out, const OperationCase& each) {
    return out << each.name;
  }
};

/// A plan whose input, operand and output are all like `side`.
plan::Plan plan_like(const Side& side, bool has_operand) {
  return test::random_pointwise(
      {.batch = 2,
       .channels = side.channels,
       .size = side.size,
       .input = side.tensor,
       .epilogue = {.residual = has_operand ? std::optional(side.tensor) : std::nullopt,
                    .outputs = {side.tensor}},
       .dynamic_batch = true});
}

plan::Plan plan_for(const OperationCase& each) {
  plan::Plan plan = plan_like(each.output, each.operand.has_value());
  plan::Stage& stage = plan.layers.front().stages.front();
  stage.operation = each.operation;
  const auto take_input = [&](const Side& side, std::size_t port) {
    const plan::Plan like = plan_like(side, each.operand.has_value());
    plan.inputs[port] = like.inputs[port];
    plan.buffers[like.inputs[port].buffer] = like.buffers[like.inputs[port].buffer];
    return like.layers.front().head();
  };
  stage.input = take_input(each.input, 0).input;
  if (each.operand) stage.operands = take_input(*each.operand, 1).operands;

  // A factor for each channel and no bias, which would hide small results.
  std::vector<float> factors;
  for (std::int64_t i = 0; i < each.output.channels; ++i) factors.push_back(1.0F + i % 3);
  stage.epilogue = {{plan::Source{}, plan::Affine{0, factors, {0}}}, {1}};
  return plan;
}

// clang-format off
std::vector<OperationCase> operation_cases() {
  using enum DType;
  using Kind = plan::Reduction::Kind;
  using plan::Reduction;
  constexpr plan::AxisSet kChannels{false, true}, kPixels{false, false, true, true, true};
  constexpr plan::AxisSet kHeight{false, false, false, true}, kWidth{false, false, false, false, true};
  constexpr test::Layout kFirst{.channels_first = true};
  constexpr test::Layout kOdd{.channel_offset = 1, .extra_pitch = 2, .pitch_alignment = 1};
  constexpr plan::Decoding kCodes{0.031F, 9};
  return {
    {"softmax_of_classes", Reduction{Kind::softmax, kChannels, kCodes}, {1001, {1, 1, 3}, {i8}}, {1001, {1, 1, 3}}},
    {"log_softmax_channels_first", Reduction{Kind::log_softmax, kWidth}, {6, {1, 3, 333}, {f32, 0, kFirst}}, {6, {1, 3, 333}, {f32, 0, kOdd}}},
    {"instance_norm", Reduction{Kind::standardize, kPixels, {}, 1e-5F}, {21, {3, 19, 23}, {f16}}, {21, {3, 19, 23}}},
    {"sum_of_columns", Reduction{Kind::sum_of_squares, kHeight, kCodes}, {35, {2, 77, 5}, {u8, 0, kOdd}}, {35, {2, 1, 5}, {f32, 0, kFirst}}},
    {"labels", Reduction{Kind::last_maximum, kChannels, kCodes}, {21, {1, 33, 47}, {u8, 0, kFirst}}, {1, {1, 33, 47}, {i64, 0, kFirst}}},
    {"top_of_short_rows", plan::Ranking{3, false, true, kCodes}, {5, {2, 40, 7}, {i8}}, {5, {2, 9, 7}, {i64}}},
    {"top_of_long_rows", plan::Ranking{1, true, true, kCodes}, {5000, {1, 1, 3}, {u8}}, {2100, {1, 1, 3}, {i32}}},
    {"tiles", plan::Gather{}, {5, {2, 3, 7}, {f16, 0, kOdd}}, {15, {2, 6, 21}}},
    {"gather_rows", plan::Gather{3}, {5, {2, 11, 7}, {i8}}, {5, {2, 4, 7}, {f32, 0, kFirst}}, Side{5, {2, 4, 7}, {i8}}},
    {"product_in_large_tiles", plan::MatrixProduct{1, 3, -8}, {121, {1, 1, 45}, {i8}}, {121, {1, 1, 190}}, Side{45, {1, 1, 190}, {u8, 0, kFirst}}},
    {"product_of_heads", plan::MatrixProduct{3}, {3, {2, 29, 70}, {f16, 0, kFirst}}, {3, {2, 29, 31}}, Side{3, {2, 70, 31}}},
    {"modulo", plan::Integers{plan::Integers::Function::modulo}, {5, {1, 9, 7}, {u8}}, {5, {1, 9, 7}, {i64}}, Side{5, {1, 9, 7}, {i8, 0, kFirst}}},
  };
}
// clang-format on

class TensorOperation : public testing::TestWithParam<OperationCase> {
 protected:
  /// Pretending that the GPU has few multiprocessors gives small layers large tiles.
  Tactics tactics_on(Target target) const {
    target.multiprocessors = 4;
    return find_candidates(plan_.layers.front(), target).tactics;
  }

  const plan::Plan plan_ = plan_for(GetParam());
};

TEST_P(TensorOperation, AgreesWithTheCpuOnTheGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  const Toolchain toolchain{.target = Device(0).target(),
                            .cache = std::make_shared<Cache>("", plan::KernelArchive{}, nullptr)};
  const Tactics tactics = tactics_on(toolchain.target);
  ASSERT_FALSE(tactics.empty());
  std::vector<std::string> sources;
  for (const auto& tactic : tactics) sources.push_back(tactic->source(plan_.layers.front()));
  compile_all(sources, toolchain.target, *toolchain.cache, nullptr);

  const auto gpu = make_backend({});
  for (const std::int64_t batch : {2, 5}) {
    std::vector<Tensor> inputs = test::random_inputs(plan_, batch);
    // Indices within the axis, and divisors other than 0.
    if (plan::checks_operands(plan_.layers.front()))
      for (std::int8_t& code : inputs.back().values<std::int8_t>())
        code = static_cast<std::int8_t>(code % 11 == 0 ? 1 : code % 11);
    const Tensor expected = test::run_plan(*cpu::make_backend(), plan_, inputs).front();
    for (const auto& tactic : tactics) {
      SCOPED_TRACE(formatted("{} at batch {}", tactic->name(), batch));
      const Tensor actual =
          test::run_program(*gpu, *make_program(toolchain, plan_, {{tactic}}), inputs).front();
      if (plan::is_long_integer(actual.type()))
        EXPECT_EQ(test::difference(actual, expected), "");
      else
        EXPECT_LE(test::relative_l2(actual, expected), 1e-5);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Layers, TensorOperation, testing::ValuesIn(operation_cases()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace qfuse::cuda
