#include <cmath>

#include "check/bounds.h"
#include "core/elements.h"
#include "engine/check_input.h"
#include "plan/harness.h"
#include "report/check.h"

namespace qfuse::test {
namespace {

using testing::HasSubstr;

/// The layers are: xq_q, first, pool, second + add, last.
Lowered network() {
  GraphBuilder b(Seed{1});
  const ValueId x = b.qdq("xq", b.input("x", DType::f32, {2, 3, 24, 22}));
  const ValueId y = b.relu("relu", b.conv("first", x, int8_3x3(8)));
  const ValueId pooled = b.qdq("yq", b.max_pool("pool", y, {.kernel = {2, 2}, .strides = {2, 2}}));
  const ValueId sum = b.add("add", b.conv("second", pooled, int8_3x3(8)), pooled);
  return lower(b, {b.conv("last", b.qdq("zq", sum), int8_3x3(4))});
}

plan::Affine& affine_of(plan::Layer& layer) {
  return std::get<plan::Affine>(layer.stages.front().epilogue.steps.at(1));
}

TEST(Check, LetsATieThatIsStoredAsAHalfGoEitherWay) {
  GraphBuilder b(Seed{1});
  const ValueId x = b.qdq("xq", b.input("x", DType::f32, {2, 3, 24, 22}), {0.0173F});
  const ValueId magnitude = b.node("abs", graph::Math{}, {x});
  const Lowered lowered = lower(b, {b.quantize("coarser", magnitude, {2 * 0.0173F})},
                                {.fp16 = true, .disabled = {"fuse_quantize"}});

  const check::CheckReport report = check_on_cpu(lowered);
  EXPECT_TRUE(report.passed()) << report::check_table(report);
  const check::OutputCheck& codes = report.layers.back().outputs.at(0);
  EXPECT_GT(codes.ties, codes.elements / 8);
  EXPECT_EQ(codes.flipped, 0);
}

TEST(Check, JudgesARewrittenValueWithItsReaderOnlyIfItCannotDeriveIt) {
  Lowered lowered = network();
  EXPECT_EQ(check_on_cpu(lowered).layers[1].outputs.at(0).elements, 2 * 8 * 24 * 22);
  lowered.plan.derivations.clear();
  const check::CheckReport report = check_on_cpu(lowered);
  ASSERT_EQ(report.layers.size(), 5U);
  EXPECT_TRUE(report.layers[1].outputs.empty());
  EXPECT_EQ(report.layers[2].outputs.at(0).elements, 2 * 8 * 12 * 11);
  EXPECT_THAT(report::check_table(report), HasSubstr("with its reader"));
  EXPECT_THAT(report::check_verdict(report), HasSubstr("check passed: 5 layers"));
}

TEST(Check, NamesTheLayerWithAPlantedFaultAndNoLaterOne) {
  struct Case {
    void (*plant)(plan::Plan&);
    std::size_t layer;
    std::string verdict;
  };
  const std::vector<Case> cases{
      {[](plan::Plan& p) { affine_of(p.layers[3]).bias[5] += 0.1F; }, 3, "rounded to another code"},
      {[](plan::Plan& p) { affine_of(p.layers[3]).scale[0] *= 2; }, 3, "codes; the bound is 1"},
      {[](plan::Plan& p) { affine_of(p.layers[1]).bias[2] += 3; }, 1, "'first' is the first"},
      {[](plan::Plan& p) { affine_of(p.layers[4]).scale[1] *= 1.0002F; }, 4, "relative L2"},
      {[](plan::Plan& p) { affine_of(p.layers[4]).bias[0] = NAN; }, 4, "NaN"},
      {[](plan::Plan& p) { p.layers[3].stages[0].operands[0].offset = 1; }, 3, "'second + add'"},
      // These leave the second sample unwritten.
      {[](plan::Plan& p) { p.layers[0].stages[0].input.extent.batch = 1; }, 0, "up to 128 codes"},
      {[](plan::Plan& p) { p.layers[4].stages[0].input.extent.batch = 1; }, 4, "unwritten"}};
  const Lowered right = network();
  for (const Case& fault : cases) {
    Lowered lowered = right;
    fault.plant(lowered.plan);
    const check::CheckReport report = check_on_cpu(lowered);
    EXPECT_THAT(report::check_verdict(report), HasSubstr(fault.verdict));
    for (std::size_t i = 0; i < report.layers.size(); ++i)
      EXPECT_EQ(report.layers[i].passed(), i != fault.layer) << fault.verdict;
  }
}

/// The fault that check finds if the first `count` of `size` elements are `by` too large.
std::string fault_of(DType type, std::int64_t size, std::int64_t count, float by,
                     const check::Bounds& bounds) {
  std::vector<float> values(size, 10);
  const Tensor expected = from_floats(type, {size}, values);
  std::fill_n(values.begin(), count, 10 + by);
  return check::judge(from_floats(type, {size}, values), expected, bounds, {}).fault;
}

TEST(Check, AllowsOneCodeOnATenthOfAPercentOrOneElement) {
  const check::Bounds one_rounding{.roundings = 1, .flip = 1};
  EXPECT_EQ(fault_of(DType::i8, 5000, 5, 1, one_rounding), "");
  EXPECT_NE(fault_of(DType::i8, 5000, 6, 1, one_rounding), "");
  EXPECT_NE(fault_of(DType::i8, 5000, 1, 2, one_rounding), "");
  EXPECT_EQ(fault_of(DType::i8, 10, 1, -1, one_rounding), "");
  EXPECT_NE(fault_of(DType::i8, 10, 2, -1, one_rounding), "");
  EXPECT_NE(fault_of(DType::i8, 5000, 1, 1, {}), "");
}

TEST(Check, BoundsFloatsByTheirPrecisionAndByInnerRoundings) {
  EXPECT_EQ(fault_of(DType::f32, 100, 100, 0.9e-4F, {}), "");
  EXPECT_NE(fault_of(DType::f32, 100, 100, 1.1e-4F, {}), "");
  EXPECT_EQ(fault_of(DType::f32, 100, 100, 0.019F, {.precision = check::Precision::half}), "");
  EXPECT_NE(fault_of(DType::f32, 100, 100, 0.021F, {.precision = check::Precision::half}), "");

  const check::Bounds dequantized{.roundings = 1, .flip = 0.25};
  EXPECT_EQ(fault_of(DType::f32, 100, 1, 0.25F, dequantized), "");
  EXPECT_NE(fault_of(DType::f32, 100, 2, 0.25F, dequantized), "");
  EXPECT_NE(fault_of(DType::f32, 100, 1, 0.5F, dequantized), "");
}

TEST(Check, GivesBfloat16EightTimesTheErrorButNoConstantOffset) {
  const check::Bounds floats{.precision = check::Precision::bfloat16};
  EXPECT_EQ(fault_of(DType::f32, 100, 100, 0.15F, floats), "");
  EXPECT_NE(fault_of(DType::f32, 100, 100, 0.17F, floats), "");

  const check::Bounds codes{.precision = check::Precision::bfloat16, .roundings = 1, .flip = 1};
  EXPECT_EQ(fault_of(DType::i8, 5000, 2500, 1, codes), "");
  EXPECT_NE(fault_of(DType::i8, 5000, 5000, 1, codes), "");
  EXPECT_NE(fault_of(DType::i8, 5000, 1, 2, codes), "");
}

TEST(Check, LetsNoNumberOfRoundingsFlipEveryElement) {
  for (const auto precision : {check::Precision::half, check::Precision::bfloat16})
    for (const int roundings : {1, 2, 9})
      for (const std::int64_t size : {16, 5000})
        EXPECT_THAT(fault_of(DType::i8, size, size, 1, {precision, roundings, 1}),
                    HasSubstr("rounded to another code"));
}

TEST(Check, TellsLongIntegersApartThatAreOneFloat) {
  const auto list = [](std::int64_t value) {
    Tensor tensor(DType::i64, {1});
    tensor.values<std::int64_t>().front() = value;
    return tensor;
  };
  constexpr std::int64_t kLarge = std::int64_t{1} << 60;
  EXPECT_NE(check::judge(list(kLarge + 1), list(kLarge), {}, {}).fault, "");
}

TEST(Check, FindsAResizeOrAPadThatTakesTheWrongElements) {
  using graph::Pad;
  using graph::Resize;
  const auto moved = [](Resize::Coordinates coordinates, Pad::Mode mode) {
    GraphBuilder b(Seed{1});
    const ValueId x = b.input("x", DType::f32, {1, 2, 5, 7});
    return lower(b, {b.resize("resize", x, {1, 1, 1.5, 2}, {Resize::Mode::linear, coordinates}),
                     b.pad("pad", x, {0, 0, 2, 1, 0, 0, 1, 3}, mode)});
  };
  Lowered lowered = moved(Resize::Coordinates::half_pixel, Pad::Mode::reflect);
  EXPECT_TRUE(check_on_cpu(lowered).passed());
  lowered.plan = moved(Resize::Coordinates::asymmetric, Pad::Mode::edge).plan;
  for (const check::LayerCheck& layer : check_on_cpu(lowered).layers)
    EXPECT_FALSE(layer.passed()) << layer.name;
}

TEST(Check, JudgesTheSmallCodesOfFloat8ByTheStepOfTheTypicalOnes) {
  // Most elements are 10, where the step is 1.
  const auto fault_with = [](std::size_t count, float in_place_of_zero) {
    std::vector<float> wanted(100'000, 10);
    std::fill_n(wanted.begin(), 2000, 0);
    std::vector<float> found = wanted;
    std::fill_n(found.begin(), count, in_place_of_zero);
    const Shape shape{std::ssize(wanted)};
    const check::Bounds bounds{.precision = check::Precision::half, .roundings = 1, .flip = 32};
    return check::judge(from_floats(DType::f8e4m3, shape, found),
                        from_floats(DType::f8e4m3, shape, wanted), bounds, {})
        .fault;
  };
  EXPECT_EQ(fault_with(3, 0.25F), "");
  EXPECT_THAT(fault_with(2000, 0.25F), HasSubstr("relative L2"));
  EXPECT_THAT(fault_with(1, 1.5F), HasSubstr("more than a step"));
}

TEST(SampleInput, IsSeededAndKeepsItsStructureThroughGlobalPooling) {
  constexpr std::int64_t kChannels = 200;
  constexpr std::int64_t kPixels = 32 * 32;
  const Shape shape{1, kChannels, 32, 32};
  const Tensor sample = engine::sample_input(DType::f32, shape, 1);
  EXPECT_EQ(sample, engine::sample_input(DType::f32, shape, 1));
  EXPECT_NE(sample, engine::sample_input(DType::f32, shape, 2));

  double variance = 0;
  double variance_of_means = 0;
  for (std::int64_t channel = 0; channel < kChannels; ++channel) {
    double mean = 0;
    for (const double x : sample.values<float>().subspan(channel * kPixels, kPixels)) {
      mean += x / kPixels;
      variance += x * x / (kChannels * kPixels);
    }
    variance_of_means += mean * mean / kChannels;
  }
  EXPECT_NEAR(variance, 1, 0.1);
  EXPECT_GT(variance_of_means, 0.1);  // White noise would give 0.001.
}

}  // namespace
}  // namespace qfuse::test
