// Depthwise convolutions that add up the codes for the global average after them.

#include <gmock/gmock.h>

#include <optional>

#include "cpu/backend.h"
#include "cuda/backend.h"
#include "cuda/jit/nvrtc.h"
#include "cuda/program.h"
#include "plan/fuse/pool_sums.h"
#include "support/random_layers.h"
#include "support/run_plan.h"

namespace qfuse::cuda {
namespace {

struct SumCase {
  std::string name;
  test::ConvCase depthwise;  ///< The pool reads its first output.
  bool keeps_codes = false;
  std::optional<int> restrict_to_sm;
};

void PrintTo(const SumCase& each, std::ostream* out) { *out << each.name; }

class PoolSums : public testing::TestWithParam<SumCase> {
 protected:
  PoolSums() {
    test::ConvCase conv = GetParam().depthwise;
    conv.filters = conv.groups = conv.channels;
    conv.dynamic_batch = true;
    apart_ = test::random_pooled_convolution(conv, GetParam().keeps_codes);
    fused_ = apart_;
    graph::Remarks remarks;
    const plan::Options options;
    fused_.layers =
        plan::pool_sum_matches(plan::Survey(fused_, options, remarks)).at(0).forms.back().layers;
  }

  /// The favourite, and others at even distances down the list.
  Tactics summing_tactics(Target target) const {
    target.multiprocessors = 2;
    const Tactics all = find_candidates(fused_.layers.front(), target).tactics;
    Tactics found;
    for (std::size_t i = 0; i < all.size(); i += 1 + all.size() / 12) found.push_back(all[i]);
    return found;
  }

  plan::Plan apart_;
  plan::Plan fused_;
};

TEST_P(PoolSums, TheBestCompiles) {
  const Target target = Target::typical(GetParam().restrict_to_sm.value_or(90));
  EXPECT_THAT(compile_cubin(summing_tactics(target).at(0)->source(fused_.layers.front()), target),
              testing::StartsWith("\177ELF"));
}

TEST_P(PoolSums, GiveTheBitsOfTheLayersApartOnTheGpu) {
  if (const auto reason = why_unavailable(0)) GTEST_SKIP() << *reason;
  const Toolchain toolchain{
      .target = Device(0).target().restricted(GetParam().restrict_to_sm, true),
      .cache = std::make_shared<Cache>("", plan::KernelArchive{}, nullptr)};
  const Tactics tactics = summing_tactics(toolchain.target);
  ASSERT_FALSE(tactics.empty());
  const auto pool = find_candidates(fused_.layers.back(), toolchain.target).tactics.at(0);
  std::vector<std::string> sources{pool->source(fused_.layers.back())};
  for (const auto& tactic : tactics) sources.push_back(tactic->source(fused_.layers.front()));
  compile_all(sources, toolchain.target, *toolchain.cache, nullptr);

  const auto gpu = make_backend({});
  for (const std::int64_t batch : {apart_.batch, 2 * apart_.batch + 1}) {
    const std::vector<Tensor> inputs = test::random_inputs(apart_, batch);
    const std::vector<Tensor> expected = test::run_plan(*cpu::make_backend(), apart_, inputs);
    for (const auto& tactic : tactics) {
      SCOPED_TRACE(formatted("{} at batch {}", tactic->name(), batch));
      const std::vector<Tensor> actual =
          test::run_program(*gpu, *make_program(toolchain, fused_, {{tactic}, {pool}}), inputs);
      for (std::size_t i = 0; i < actual.size(); ++i)
        EXPECT_EQ(test::difference(actual[i], expected[i]), "");
    }
  }
}

constexpr test::WindowCase kSame3x3{.kernel = {1, 3, 3}, .padding = {0, 1, 1}};

// clang-format off
INSTANTIATE_TEST_SUITE_P(Layers, PoolSums, testing::Values(
    SumCase{"beside_halves", {.batch = 5, .channels = 144, .size = {1, 29, 27}, .window = kSame3x3, .epilogue = {.outputs = {{DType::i8}, {DType::f16}}}}},
    SumCase{"kept_codes", {.batch = 3, .channels = 37, .size = {1, 31, 38}, .window = {.kernel = {1, 5, 5}, .stride = {1, 2, 2}, .padding = {0, 2, 2}},
                           .input = {DType::u8, 90}, .epilogue = {.residual = test::TensorCase{}, .outputs = {{DType::u8, 131}}}}, true},
    SumCase{"alone_3d", {.batch = 2, .channels = 54, .size = {7, 9, 10}, .window = {.kernel = {3, 3, 3}, .padding = {1, 1, 1}}, .epilogue = {.outputs = {{DType::i8, -7}}}}},
    SumCase{"frames", {.batch = 2, .channels = 24, .size = {3, 15, 13}, .window = kSame3x3, .epilogue = {.outputs = {{DType::i8}, {DType::f32}}}}, false, 75}),
    testing::PrintToStringParamName());
// clang-format on

}  // namespace
}  // namespace qfuse::cuda
