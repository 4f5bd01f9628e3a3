// Convolutions of one tensor: when they become one layer, and what is said when they do not.

#include <utility>

#include "cpu/backend.h"
#include "plan/fuse/select.h"
#include "plan/harness.h"
#include "plan/ir/overlap.h"
#include "report/check.h"
#include "report/explain.h"

namespace qfuse::test {
namespace {

using plan::Layer;
using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

/// Charges 10 us a layer, and 25 more for merging the branch `dear`.
class Pricer final : public plan::Backend {
 public:
  explicit Pricer(std::string dear) : dear_(std::move(dear)) {}

  std::vector<plan::Price> price(std::span<const std::vector<Layer>> forms) override {
    std::vector<plan::Price> prices(forms.size());
    for (std::size_t i = 0; i < forms.size(); ++i)
      for (const Layer& layer : forms[i]) {
        if (layer.stages.size() > 1 && !layer.is_side_by_side()) prices[i].refusal = "no";
        prices[i].microseconds +=
            layer.stages.size() > 1 &&
                    std::ranges::count(layer.stages, dear_, &plan::Stage::name) > 0
                ? 35
                : 10;
      }
    return prices;
  }

  std::string device_name() const override { return "prices only"; }
  std::shared_ptr<const plan::Program> compile(plan::Plan) override { return nullptr; }
  plan::Memory allocate(std::int64_t) const override { return nullptr; }
  void upload(void*, std::span<const std::byte>) const override {}
  void download(std::span<std::byte>, const void*) const override {}
  std::vector<double> time(const std::function<void(plan::Stream)>&, int) const override {
    return {};
  }

 private:
  std::string dear_;
};

class Parallel : public testing::Test {
 protected:
  /// A convolution of `input` behind a Q/DQ pair of its own.
  ValueId branch(const std::string& name, ValueId input, const ConvOptions& options,
                 const CodeOptions& codes = {}) {
    return b_.conv(name, b_.qdq(name + "_in", input, codes), options);
  }

  /// Chooses the alternatives, holds the result to the plan as it was, and names its merged
  /// layers.
  std::vector<std::string> merged(const std::vector<ValueId>& outputs, const std::string& dear = "",
                                  const plan::Options& options = {}) {
    lowered_ = lower(b_, outputs, options);
    const graph::Tensors inputs = inputs_for(lowered_.plan);
    const graph::Tensors apart = run_on_cpu(lowered_.plan, inputs);
    Pricer pricer(dear);
    plan::fuse(lowered_.plan, pricer, options, lowered_.remarks);
    EXPECT_TRUE(run_on_cpu(lowered_.plan, inputs) == apart);
    const check::CheckReport checked = check_on_cpu(lowered_, 3);
    EXPECT_TRUE(checked.passed()) << report::check_table(checked);

    std::vector<std::string> names;
    for (const Layer& layer : lowered_.plan.layers)
      if (layer.is_side_by_side()) names.push_back(layer.name);
    return names;
  }

  std::string remarks() const { return lowered_.remarks.text(); }

  GraphBuilder b_{Seed{11}};
  ValueId x_ =
      b_.relu("act", b_.conv("first", b_.qdq("x", b_.batched_input("in", DType::f32, {2, 7, 9, 5})),
                             int8_3x3(12)));
  Lowered lowered_;
};

TEST_F(Parallel, BranchesKeepTheirOwnEpiloguesAndDestinations) {
  const ValueId a = b_.relu("relu", branch("a", x_, int8_3x3(5)));
  const ValueId sum = b_.add("add", branch("b", x_, int8_3x3(19)),
                             b_.batched_input("skip", DType::f32, {2, 19, 9, 5}));
  EXPECT_THAT(
      merged({b_.quantize("a1", a), b_.quantize("a2", a, {0.02F, 9, DType::u8}), sum,
              branch("c", x_, int8_3x3(1))}),
      ElementsAre(testing::MatchesRegex("(a|b|c)[^|]* \\|\\| (a|b|c)[^|]* \\|\\| (a|b|c)[^|]*")));
  EXPECT_THAT(remarks(), Not(HasSubstr("merged")));
  EXPECT_THAT(
      report::explain_json(*cpu::make_backend()->compile(lowered_.plan), lowered_.remarks, ""),
      HasSubstr("'c' is merged with other convolutions of"));
}

TEST_F(Parallel, MergesFloatsInThreeDimensions) {
  const ValueId volume = b_.batched_input("volume", DType::f32, {2, 6, 4, 5, 3});
  const auto conv = [&](const char* name, std::int64_t filters) {
    return b_.conv(name, volume, {.filters = filters, .kernel = {2, 3, 1}, .groups = 2});
  };
  EXPECT_THAT(merged({x_, conv("a", 4), conv("b", 10)}), ElementsAre("a || b"));
}

TEST_F(Parallel, WaitsForAnOperandAndRunsBeforeTheReadersOfItsBranches) {
  const ValueId after = branch("after", branch("a", x_, int8_3x3(8)), int8_3x3(4));
  const ValueId other =
      branch("other", b_.batched_input("y", DType::f32, {2, 6, 9, 5}), int8_3x3(3));
  const ValueId sum = b_.add("add", b_.qdq("skip", other), branch("b", x_, int8_3x3(3)));
  EXPECT_THAT(merged({after, sum}), ElementsAre("a || b + add"));
}

TEST_F(Parallel, LeavesOutABranchThatIsDearToMerge) {
  EXPECT_THAT(merged({branch("a", x_, int8_3x3(8)), branch("b", x_, int8_3x3(9)),
                      branch("c", x_, int8_3x3(10))},
                     "b"),
              ElementsAre("a || c"));
  EXPECT_THAT(remarks(), testing::ContainsRegex(
                             "b: 'b' is not merged .*: fused takes 35.0 us, apart 20.0 us"));
}

TEST_F(Parallel, StaysApartWhereThatIsFasterOrItIsDisabled) {
  const std::vector outputs{branch("a", x_, int8_3x3(8)), branch("b", x_, int8_3x3(9))};
  EXPECT_THAT(merged(outputs), ElementsAre("a || b"));
  EXPECT_THAT(merged(outputs, "a"), IsEmpty());
  EXPECT_THAT(remarks(), HasSubstr("a, b: 'a' is not merged with 'b': fused takes 35.0 us"));
  EXPECT_THAT(merged(outputs, "", {.disabled = {"fuse_parallel"}}), IsEmpty());
  EXPECT_THAT(remarks(), HasSubstr("fuse_parallel is disabled; do not disable"));
}

TEST_F(Parallel, SaysWhyNearSiblingsStayApart) {
  const ValueId a = branch("a", x_, int8_3x3(8));
  const auto reason_with = [&](ValueId second) {
    EXPECT_THAT(merged({a, second}), IsEmpty());
    return remarks();
  };
  EXPECT_THAT(
      reason_with(branch("small", x_, {.filters = 8, .kernel = {1, 1}, .quantize_weights = true})),
      HasSubstr("their kernels differ in size; pad the smaller"));
  EXPECT_THAT(
      reason_with(branch("valid", x_, {.filters = 8, .kernel = {3, 3}, .quantize_weights = true})),
      HasSubstr("their paddings differ"));
  EXPECT_THAT(reason_with(branch("finer", x_, int8_3x3(8), {.scale = 0.02F})),
              HasSubstr("give the Q/DQ pairs before them the same input, scale and zero point"));
  EXPECT_THAT(reason_with(b_.conv("floats", x_, int8_3x3(8))), HasSubstr("one multiplies"));
  EXPECT_THAT(reason_with(b_.add("add", a, branch("summed", x_, int8_3x3(8)))),
              HasSubstr("one needs a result of the other"));
}

TEST_F(Parallel, TwoSetsThatNeedEachOtherDoNotBothMerge) {
  const ValueId y = b_.batched_input("y", DType::f32, {2, 6, 9, 5});
  const ValueId a = b_.qdq("a_out", branch("a", x_, int8_3x3(8)));
  const ValueId c = b_.qdq("c_out", branch("c", y, int8_3x3(8)));
  EXPECT_THAT(merged({a, c, b_.add("ad", a, branch("d", y, int8_3x3(8))),
                      b_.add("cb", c, branch("b", x_, int8_3x3(8)))}),
              testing::SizeIs(1));
}

TEST_F(Parallel, TakesEightBranchesAtATime) {
  std::vector<ValueId> outputs;
  for (char name = 'a'; name <= 'j'; ++name)
    outputs.push_back(branch({name}, x_, int8_3x3(name - 'a' + 1)));
  EXPECT_THAT(merged(outputs), Contains("i || j"));
  EXPECT_THAT(remarks(), HasSubstr("at most 8 branches"));
}

TEST_F(Parallel, CheckFindsAFaultInTheSecondBranch) {
  ASSERT_THAT(merged({branch("a", x_, int8_3x3(8)), branch("b", x_, int8_3x3(9))}),
              ElementsAre("a || b"));
  std::get<plan::Affine>(lowered_.plan.layers.back().stages[1].epilogue.steps[1]).bias[8] += 0.1F;
  const check::CheckReport checked = check_on_cpu(lowered_);
  ASSERT_FALSE(checked.passed());
  EXPECT_THAT(report::check_verdict(checked), HasSubstr("a || b"));
}

/// The back end's prices decide this, and the CPU's never choose zero taps.
TEST_F(Parallel, PhasesOfOneSizeMergeWithZeroTaps) {
  const graph::ConvTranspose op{
      .window = {.strides = {2, 3}, .pads = {1, 1, 1, 0}}, .groups = 2, .output_padding = {1, 0}};
  // With groups, these weights keep their zero point, which the new taps must hold.
  const ValueId weights =
      b_.dequantize("w", b_.random(DType::u8, {12, 5, 3, 4}, 0, 255), {0.002F, 40, DType::u8});
  const ValueId up = b_.node("up", op, {b_.qdq("codes", x_, {0.03F, -7}), weights});
  ASSERT_THAT(merged({b_.quantize("y", up)}), ElementsAre("up"));
  EXPECT_EQ(lowered_.plan.layers.back().stages.size(), 6U);

  std::get<plan::Affine>(lowered_.plan.layers.back().stages[4].epilogue.steps[1]).bias = {3.0F};
  EXPECT_FALSE(check_on_cpu(lowered_).passed());
}

TEST(Overlap, TellsThePartsOfATensorApartInEitherLayout) {
  for (const plan::View& whole : {plan::View::channels_last(0, DType::i8, {2, 40, {1, 3, 5}}, 48),
                                  plan::View::channels_first(0, DType::f32, {2, 40, {1, 3, 5}})}) {
    const auto channels = [&](std::int64_t first, std::int64_t count) {
      plan::View part = whole;
      part.extent.channels = count;
      part.offset = first * whole.stride.channels;
      return part;
    };
    EXPECT_FALSE(plan::may_overlap(channels(0, 16), channels(16, 24)));
    EXPECT_TRUE(plan::may_overlap(channels(0, 17), channels(16, 24)));
    EXPECT_TRUE(plan::may_overlap(channels(39, 1), whole));
  }
}

}  // namespace
}  // namespace qfuse::test
