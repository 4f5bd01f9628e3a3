// Separable, inverted residual, chain, shortcut and excitation layers: when they are offered, what
// they hold, and how check judges them.

#include <array>
#include <utility>

#include "cpu/backend.h"
#include "plan/fuse/select.h"
#include "plan/harness.h"
#include "plan/spelling_backend.h"
#include "report/check.h"
#include "report/explain.h"

namespace qfuse::test {
namespace {

using plan::Layer;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;
using testing::Not;

enum class Quantized : std::uint8_t { nothing, all, inner_only };

/// What the networks below have in common. `Network::finish` chooses the alternatives.
struct Variant {
  Quantized quantized = Quantized::all;
  Shape input{2, 12, 9, 8};
  std::string also_output;  ///< A node whose result the model gives out too.
  std::string dear;
  plan::Options options;
};

class Network : public GraphBuilder {
 public:
  explicit Network(Variant variant) : GraphBuilder(Seed{3}), variant_(std::move(variant)) {}

  ValueId depthwise(std::int64_t stride = 1) {
    const ValueId x = batched_input("x", DType::f32, variant_.input);
    return depthwise_of(variant_.quantized == Quantized::all ? codes("xq", x) : x, stride);
  }

  ValueId depthwise_of(ValueId x, std::int64_t stride) {
    const std::size_t rank = variant_.input.size() - 2;
    return named("relu", relu("relu", conv("dw", x,
                                           {.filters = variant_.input[1],
                                            .kernel = Shape(rank, 3),
                                            .strides = Shape(rank, stride),
                                            .pads = Shape(2 * rank, 1),
                                            .groups = variant_.input[1],
                                            .quantize_weights = quantizes()})));
  }

  ValueId one_by_one(const std::string& name, ValueId x, ConvOptions options) {
    options.kernel = Shape(variant_.input.size() - 2, 1);
    options.quantize_weights = quantizes();
    return named(name, conv(name, codes(name + "_in", x), options));
  }

  ValueId gate_of(ValueId x, const graph::Op& pool = graph::GlobalAveragePool{}) {
    const ValueId pooled = named("pool", node("pool", pool, {codes("pool_in", x)}));
    const ValueId hidden = relu("act", one_by_one("fc1", pooled, {.filters = 5}));
    const ValueId logits = one_by_one("fc2", hidden, {.filters = variant_.input[1]});
    return named("gate", node("gate", graph::Sigmoid{}, {logits}));
  }

  ValueId codes(const std::string& name, ValueId x) {
    return quantizes() ? qdq(name, x, {0.0213F + 0.0017F * ++scales_, 90, DType::u8}) : x;
  }

  Lowered finish(ValueId output, bool with_chains = false) {
    outputs_.push_back(output);
    Lowered lowered = lower(*this, outputs_, variant_.options);
    SpellingBackend backend(variant_.dear, with_chains);
    plan::fuse(lowered.plan, backend, variant_.options, lowered.remarks);
    return lowered;
  }

 private:
  bool quantizes() const { return variant_.quantized != Quantized::nothing; }

  ValueId named(const std::string& name, ValueId value) {
    if (name == variant_.also_output) outputs_.push_back(value);
    return value;
  }

  Variant variant_;
  std::vector<ValueId> outputs_;
  float scales_ = 0;
};

Lowered separable(const Variant& variant, const ConvOptions& second = {.filters = 10}) {
  Network n(variant);
  return n.finish(n.codes("out", n.one_by_one("pw", n.depthwise(2), second)));
}

Lowered excitation(const Variant& variant, const graph::Op& pool = graph::GlobalAveragePool{},
                   bool with_chains = false) {
  Network n(variant);
  const ValueId x = n.depthwise();
  const ValueId gated = n.node("mul", graph::Mul{}, {n.gate_of(x, pool), x});
  return n.finish(n.one_by_one("project", gated, {.filters = 7}), with_chains);
}

std::string verdict(const Lowered& lowered, std::int64_t batch = 0) {
  SpellingBackend backend;
  return report::check_verdict(check::compare(lowered.imported, *backend.compile(lowered.plan),
                                              backend, inputs_for(lowered.plan, batch)));
}

/// If the kernels of whole layers computed `faulty`, and those of their stages the plan itself.
std::string verdict_on_kernels(const Lowered& lowered, const plan::Plan& faulty) {
  SpellingBackend backend;
  return report::check_verdict(check::compare(
      lowered.imported, SpellingProgram(lowered.plan, faulty), backend, inputs_for(lowered.plan)));
}

bool is_chain(const Layer& layer) { return layer.kind == "chain"; }

/// Too few pixels for sums, so that a pool reads the codes themselves.
const Variant kSmallPlanes{.input = {2, 12, 6, 7}};

const std::vector<Variant> kEveryPrecision{
    {},
    kSmallPlanes,
    {.options = {.fp16 = true}},
    {.input = {1, 9, 4, 6, 5}},
    {.quantized = Quantized::nothing},
    {.quantized = Quantized::nothing, .options = {.fp16 = true}},
    {.quantized = Quantized::inner_only, .options = {.fp16 = true}}};

plan::Affine& first_affine(plan::Epilogue& epilogue) {
  return std::get<plan::Affine>(epilogue.steps.at(1));
}

TEST(Separable, KeepsTheInnerRoundingAndSaysWhyItWasChosen) {
  const Lowered lowered = separable({});
  ASSERT_EQ(kinds_of(lowered.plan), "pointwise separable");
  const Layer& layer = lowered.plan.layers[1];
  EXPECT_THAT(layer.nodes(), IsSupersetOf({"dw", "relu", "pw_in_q", "pw_in_dq", "pw", "out_q"}));
  EXPECT_EQ(steps_of(layer), "Source Affine Activate Round");

  const SpellingProgram program(lowered.plan);
  const std::string reason =
      "the depthwise 'dw' is fused with 'pw': fused takes 10.0 us, apart 20.0 us";
  const std::string text = report::explain_text(program, lowered.remarks, "");
  EXPECT_THAT(text, testing::ContainsRegex("separable 3x3/2 g12 \\+ 1x1 +int8 .* dw \\+ pw\n"));
  EXPECT_THAT(text, HasSubstr("1 faster and in use, 0 slower"));
  EXPECT_THAT(text, HasSubstr("slow kernels:\nnone"));
  const std::string json = report::explain_json(program, lowered.remarks, "");
  EXPECT_THAT(json, HasSubstr(R"("kind": "separable")"));
  EXPECT_THAT(json, testing::ContainsRegex(R"("chosen": .*"reason": ")" + reason));
}

TEST(Separable, PassesCheckInEveryPrecisionAndAtAnotherBatch) {
  for (const Variant& variant : kEveryPrecision) {
    const Lowered lowered = separable(variant);
    ASSERT_EQ(kinds_of(lowered.plan), "pointwise separable");
    EXPECT_THAT(verdict(lowered, 3), HasSubstr("check passed"));
  }
}

TEST(Separable, WaitsForAResidualThatIsComputedBetweenItsParts) {
  Network n({.options = {.disabled = {"fuse_shortcut"}}});
  const ValueId y = n.depthwise();
  const ValueId skip = n.conv("skip", n.batched_input("z", DType::f32, {2, 5, 9, 8}), int8_3x3(10));
  Lowered lowered = n.finish(n.add("add", skip, n.one_by_one("pw", y, {.filters = 10})));
  EXPECT_THAT(kinds_of(lowered.plan), HasSubstr("separable"));
  EXPECT_THAT(verdict(lowered), HasSubstr("check passed"));
}

TEST(Separable, SaysWhyItIsNotUsed) {
  const std::vector<std::pair<Lowered, std::string>> cases{
      {separable({.dear = "convolution"}), "fused takes 35.0 us, apart 20.0 us"},
      {separable({.also_output = "relu"}), "also needed elsewhere"},
      {separable({.options = {.disabled = {"fuse_separable"}}}), "fuse_separable is disabled"},
      {separable({}, {.filters = 10, .groups = 2}), "has 2 groups"},
      {separable({}, {.filters = 10, .strides = {2, 2}}), "a stride or padding"}};
  for (const auto& [lowered, reason] : cases) {
    EXPECT_THAT(kinds_of(lowered.plan), testing::EndsWith("convolution convolution")) << reason;
    EXPECT_THAT(lowered.remarks.text(), HasSubstr(reason));
  }
}

TEST(Separable, CheckFindsAFaultInTheFusedLayerOrInAPart) {
  const auto with_shifted_bias = [](plan::Plan plan, float by) {
    first_affine(plan.layers[1].stages.front().epilogue).bias[3] += by;
    return plan;
  };
  Lowered codes = separable({});
  EXPECT_THAT(verdict_on_kernels(codes, with_shifted_bias(codes.plan, 0.1F)),
              HasSubstr("'dw + pw' is the first that differs: in 'out_dq, fused"));
  codes.plan = with_shifted_bias(codes.plan, 1);
  EXPECT_THAT(verdict(codes), HasSubstr("'dw + pw' is the first that differs: in 'pw_in_q'"));

  const Lowered floats = separable({.quantized = Quantized::inner_only});
  EXPECT_THAT(verdict_on_kernels(floats, with_shifted_bias(floats.plan, 20)),
              HasSubstr("relative L2 error"));
}

/// The variant's input is the shape of its wide tensor.
Lowered inverted_residual(const Variant& variant) {
  Network n(variant);
  Shape narrow = variant.input;
  narrow[1] = 8;
  const ValueId x = n.batched_input("x", DType::f32, narrow);
  const ValueId wide = n.codes("wide", n.one_by_one("expand", x, {.filters = variant.input[1]}));
  return n.finish(n.codes("out", n.one_by_one("pw", n.depthwise_of(wide, 2), {.filters = 10})));
}

TEST(InvertedResidual, IsOneLayerThatPassesCheckAtAnotherBatch) {
  for (const Variant& variant :
       {Variant{}, Variant{.quantized = Quantized::nothing, .options = {.fp16 = true}}}) {
    const Lowered lowered = inverted_residual(variant);
    ASSERT_EQ(kinds_of(lowered.plan), "pointwise inverted_residual");
    EXPECT_EQ(lowered.plan.layers.back().stages.size(), 3U);
    EXPECT_THAT(verdict(lowered, 3), HasSubstr("check passed"));
  }
}

TEST(InvertedResidual, GathersTheSumsForAPoolAndCheckJudgesThem) {
  Network n({});
  const ValueId x = n.batched_input("x", DType::f32, {2, 8, 9, 8});
  const ValueId wide = n.codes("wide", n.one_by_one("expand", x, {.filters = 12}));
  const Lowered lowered = n.finish(n.gate_of(n.depthwise_of(wide, 1)));
  ASSERT_EQ(lowered.plan.layers.at(1).kind, "inverted_residual");
  ASSERT_TRUE(lowered.plan.layers[1].stages.back().as<plan::PartialSums>());
  EXPECT_THAT(verdict(lowered, 3), HasSubstr("check passed"));

  plan::Plan faulty = lowered.plan;
  first_affine(faulty.layers[1].stages[1].epilogue).bias[3] += 1;
  EXPECT_THAT(verdict_on_kernels(lowered, faulty), HasSubstr("fused against apart"));
}

TEST(InvertedResidual, KeepsTheHalfThatItsReadersAllow) {
  const std::vector<std::pair<Variant, std::string>> cases{
      {{.also_output = "relu"}, "pointwise convolution convolution convolution"},
      {{.also_output = "expand"}, "pointwise convolution separable"},
      {{.options = {.disabled = {"fuse_separable"}}}, "pointwise inverted_residual convolution"},
      {{.options = {.disabled = {"fuse_inverted_residual"}}}, "pointwise convolution separable"}};
  for (const auto& [variant, kinds] : cases) {
    const Lowered lowered = inverted_residual(variant);
    EXPECT_EQ(kinds_of(lowered.plan), kinds);
    EXPECT_THAT(verdict(lowered), HasSubstr("check passed"));
  }
}

TEST(InvertedResidual, GivesOneReasonWhyItsLastConvolutionStaysApart) {
  const Lowered lowered = inverted_residual({.options = {.disabled = {"fuse_separable"}}});
  ASSERT_EQ(lowered.remarks.all().size(), 1U) << lowered.remarks.text();
  EXPECT_THAT(lowered.remarks.text(), HasSubstr("the depthwise 'dw' is not fused with 'pw'"));
}

/// A 3x3 convolution, a 1x1 with a residual, and another 1x1.
Lowered bottleneck(const Variant& variant, std::int64_t filters = 7) {
  Network n(variant);
  const ValueId x = n.codes("xq", n.batched_input("x", DType::f32, variant.input));
  const ValueId spread = n.relu("relu", n.conv("spread", x, int8_3x3(6)));
  const ValueId sum = n.add("add", n.one_by_one("expand", spread, {.filters = 12}), x);
  return n.finish(n.one_by_one("reduce", sum, {.filters = filters}), true);
}

TEST(Chain, StoresOnlyWhatIsNeededOutsideAndPassesCheck) {
  for (const std::string also_output : {"", "expand"}) {
    const Lowered lowered = bottleneck({.also_output = also_output, .options = {.fp16 = true}});
    const Layer& layer = lowered.plan.layers.back();
    ASSERT_TRUE(is_chain(layer)) << kinds_of(lowered.plan);
    EXPECT_EQ(layer.name, "spread + expand + add + reduce");
    EXPECT_EQ(layer.outputs().size(), also_output.empty() ? 1U : 2U);
    EXPECT_THAT(verdict(lowered, 3), HasSubstr("check passed"));
    EXPECT_THAT(report::explain_text(SpellingProgram(lowered.plan), lowered.remarks, ""),
                testing::ContainsRegex("chain 3x3 \\+ 1x1 \\+ 1x1 +int8"));
  }
}

TEST(Chain, SaysWhyItIsNotUsed) {
  const std::vector<std::pair<Lowered, std::string>> cases{
      {bottleneck({.dear = "convolution"}),
       "'reduce' is not chained to 'expand + add': fused takes"},
      {bottleneck({.options = {.disabled = {"fuse_chain"}}}), "fuse_chain is disabled"}};
  for (const auto& [lowered, reason] : cases) {
    EXPECT_TRUE(std::ranges::none_of(lowered.plan.layers, is_chain)) << reason;
    EXPECT_THAT(lowered.remarks.text(), HasSubstr(reason));
  }
}

TEST(Chain, EndsBeforeWeightsThatAreTooLargeForItsPixels) {
  const auto last_layer = [](const Variant& variant, std::int64_t filters) {
    return bottleneck(variant, filters).plan.layers.back().name;
  };
  EXPECT_EQ(last_layer({}, 20000), "spread + expand + add + reduce");
  EXPECT_EQ(last_layer({}, 90000), "reduce");
  EXPECT_EQ(last_layer({.input = {2, 12, 23, 23}}, 20000), "reduce");
  EXPECT_EQ(last_layer({.options = {.disabled = {"fuse_wide_chain"}}}, 20000), "reduce");
}

Lowered linked_separable(const Variant& variant) {
  Network n(variant);
  const ValueId narrow = n.one_by_one("project", n.depthwise(), {.filters = 7});
  return n.finish(n.one_by_one("widen", narrow, {.filters = 20}), true);
}

TEST(Chain, JoinsTheDepthwiseConvolutionBeforeIt) {
  for (const std::string also_output : {"", "project"}) {
    const Lowered lowered = linked_separable({.also_output = also_output});
    ASSERT_EQ(kinds_of(lowered.plan), "pointwise separable");
    EXPECT_EQ(lowered.plan.layers.back().name, "dw + project + widen");
    EXPECT_EQ(lowered.plan.layers.back().outputs().size(), also_output.empty() ? 1U : 2U);
    EXPECT_THAT(verdict(lowered, 3), HasSubstr("check passed"));
  }
  EXPECT_EQ(kinds_of(linked_separable({.options = {.disabled = {"fuse_chain"}}}).plan),
            "pointwise separable convolution");
  EXPECT_EQ(kinds_of(linked_separable({.options = {.disabled = {"fuse_separable"}}}).plan),
            "pointwise convolution chain");
}

TEST(Chain, EndsBeforeAResidualThatItComputes) {
  Network n({});
  const ValueId x = n.codes("xq", n.batched_input("x", DType::f32, {2, 12, 9, 8}));
  const ValueId first = n.conv("first", x, int8_3x3(8));
  const ValueId second = n.one_by_one("second", first, {.filters = 5});
  const Lowered lowered =
      n.finish(n.add("add", first, n.one_by_one("third", second, {.filters = 8})), true);
  ASSERT_EQ(lowered.plan.layers.size(), 3U);
  EXPECT_EQ(lowered.plan.layers[1].name, "first + second");
  EXPECT_THAT(verdict(lowered), HasSubstr("check passed"));
}

TEST(Chain, TakesAnExcitationsMultiplyAsItsPrologue) {
  for (Variant variant : {Variant{}, Variant{.options = {.fp16 = true}}}) {
    // The prologue and the whole excitation take as many launches, so the price decides.
    variant.dear = "gemm pointwise";
    const Lowered lowered = excitation(variant, graph::GlobalAveragePool{}, true);
    ASSERT_TRUE(lowered.plan.layers.back().head().as<plan::Pointwise>()) << kinds_of(lowered.plan);
    EXPECT_EQ(lowered.plan.layers.back().name, "mul + project");
    EXPECT_THAT(lowered.remarks.all(), IsEmpty());
    EXPECT_THAT(verdict(lowered, 3), HasSubstr("check passed"));
    EXPECT_THAT(report::explain_text(SpellingProgram(lowered.plan), lowered.remarks, ""),
                testing::ContainsRegex("chain 1x1 +int8 .* mul \\+ project\n"));
  }
}

TEST(Chain, HasNoPrologueIfThatIsDisabled) {
  const Lowered lowered =
      excitation({.dear = "gemm pointwise", .options = {.disabled = {"fuse_prologue"}}},
                 graph::GlobalAveragePool{}, true);
  EXPECT_THAT(kinds_of(lowered.plan), testing::EndsWith("pointwise convolution"));
  EXPECT_THAT(lowered.remarks.text(), HasSubstr("fuse_prologue is disabled"));
}

TEST(Chain, GoesOnAfterAPrologue) {
  Network n({.also_output = "project", .dear = "gemm pointwise"});
  const ValueId x = n.depthwise();
  const ValueId gated = n.node("mul", graph::Mul{}, {x, n.gate_of(x)});
  const ValueId narrow = n.one_by_one("project", gated, {.filters = 7});
  const Lowered lowered = n.finish(n.one_by_one("widen", narrow, {.filters = 20}), true);
  EXPECT_EQ(lowered.plan.layers.back().name, "mul + project + widen");
  EXPECT_EQ(lowered.plan.layers.back().outputs().size(), 2U);
  EXPECT_THAT(verdict(lowered), HasSubstr("check passed"));
}

/// With stride 1, the shortcut and the block's first convolution are siblings.
Lowered projected_block(const Variant& variant, std::int64_t stride) {
  Network n(variant);
  const ValueId x = n.batched_input("x", DType::f32, variant.input);
  const ValueId inner = n.relu("act", n.one_by_one("reduce", x, {.filters = variant.input[1]}));
  const ValueId branch = n.one_by_one("expand", n.depthwise_of(inner, stride), {.filters = 20});
  const Shape strides(variant.input.size() - 2, stride);
  return n.finish(
      n.add("add", branch, n.one_by_one("project", x, {.filters = 20, .strides = strides})));
}

TEST(Shortcut, JoinsTheConvolutionThatAddsItAndPassesCheck) {
  for (Variant variant : kEveryPrecision)
    for (const std::int64_t stride : {1, 2}) {
      variant.options.disabled = {"fuse_separable", "fuse_inverted_residual"};
      const Lowered lowered = projected_block(variant, stride);
      const Layer& layer = lowered.plan.layers.back();
      EXPECT_EQ(layer.name, "project + expand + add");
      EXPECT_EQ(layer.outputs().size(), 1U);
      EXPECT_THAT(lowered.remarks.text(), testing::Not(HasSubstr("is not merged")));
      EXPECT_THAT(verdict(lowered, 3), HasSubstr("check passed"));
    }
}

TEST(Shortcut, StaysApartIfItIsNeededOutsideOrDisabled) {
  const plan::Options options{.disabled = {"fuse_separable", "fuse_inverted_residual"}};
  EXPECT_EQ(
      projected_block({.also_output = "project", .options = options}, 2).plan.layers.back().name,
      "expand + add");
  const std::string remarks =
      projected_block({.options = {.disabled = {"fuse_shortcut"}}}, 2).remarks.text();
  EXPECT_THAT(remarks,
              HasSubstr("the shortcut 'project' is not fused into 'expand + add': fuse_shortcut"));
  EXPECT_THAT(remarks, HasSubstr("is not merged"));
}

TEST(Shortcut, SaysWhichConditionItMisses) {
  ConvOptions grouped = int8_3x3(10);
  grouped.groups = 2;
  for (const auto& [options, reason] : {std::pair{int8_3x3(10), "both have several taps"},
                                        {grouped, "one of them has several groups"}}) {
    Network n({});
    const auto input = [&](const std::string& name) {
      return n.codes(name + "q", n.batched_input(name, DType::f32, {2, 6, 9, 8}));
    };
    const ValueId skip = n.conv("skip", input("x"), options);
    const Lowered lowered = n.finish(n.add("add", n.conv("main", input("z"), int8_3x3(10)), skip));
    EXPECT_THAT(kinds_of(lowered.plan), Not(HasSubstr("shortcut")));
    EXPECT_THAT(lowered.remarks.text(),
                HasSubstr(std::string("is not fused into 'main + add': ") + reason));
  }
}

TEST(Excitation, TakesInThePoolAndTheMultiplyAndLeavesNoRemark) {
  const Lowered lowered = excitation({});
  ASSERT_EQ(kinds_of(lowered.plan), "pointwise convolution excitation convolution");
  const Layer& layer = lowered.plan.layers[2];
  EXPECT_EQ(layer.name, "pool + fc1 + fc2 + mul");
  EXPECT_THAT(layer.nodes(), IsSupersetOf({"pool", "fc1_in_q", "fc1", "act", "fc2_in_q", "fc2",
                                           "gate", "mul", "project_in_q"}));
  EXPECT_THAT(lowered.remarks.all(), IsEmpty());
  const std::string text = report::explain_text(SpellingProgram(lowered.plan), lowered.remarks, "");
  EXPECT_THAT(text, testing::ContainsRegex("excitation 2 +int8"));
  EXPECT_THAT(report::explain_json(SpellingProgram(lowered.plan), lowered.remarks, ""),
              HasSubstr("'mul' is fused with 'fc1' and 'fc2': fused takes 20.0 us, apart 30"));
}

TEST(Excitation, ShowsThePlaneThatItAverages) {
  const Lowered lowered = excitation(kSmallPlanes);
  EXPECT_THAT(report::explain_text(SpellingProgram(lowered.plan), lowered.remarks, ""),
              testing::ContainsRegex("excitation 6x7 +int8"));
}

TEST(Excitation, EveryFormPassesCheckInEveryPrecision) {
  const std::vector<std::pair<std::string, std::string>> forms{
      {"", "convolution excitation convolution"},
      {"average_pool", "average_pool excitation convolution"},
      {"pointwise", "convolution excitation pointwise convolution"}};
  for (Variant variant : kEveryPrecision)
    for (const auto& [dear, kinds] : forms) {
      variant.dear = dear;
      const Lowered lowered = excitation(variant);
      EXPECT_THAT(kinds_of(lowered.plan), testing::EndsWith(kinds));
      EXPECT_THAT(verdict(lowered, 3), HasSubstr("check passed"));
    }
}

TEST(Excitation, TakesAResidualAfterTheMultiply) {
  Network n({});
  const ValueId x = n.depthwise();
  const ValueId gated = n.node("mul", graph::Mul{}, {x, n.gate_of(x)});
  const ValueId sum = n.add("add", gated, n.batched_input("z", DType::f32, {2, 12, 9, 8}));
  const Lowered lowered = n.finish(n.codes("out", n.relu("last", sum)));
  EXPECT_EQ(kinds_of(lowered.plan), "pointwise convolution excitation");
  EXPECT_THAT(lowered.remarks.all(), IsEmpty());
  EXPECT_THAT(verdict(lowered), HasSubstr("check passed"));
}

TEST(Excitation, FusesWhatItCanAndSaysWhyNotTheRest) {
  const std::string apart = "average_pool gemm gemm pointwise convolution";
  const std::vector<std::tuple<Lowered, std::string, std::string>> cases{
      {excitation({}, graph::GlobalMaxPool{}), "max_pool excitation convolution", "not an average"},
      {excitation({.also_output = "pool"}), "average_pool excitation convolution", "elsewhere"},
      {excitation({.also_output = "gate"}), apart, "a result of theirs is also needed"},
      {excitation({.options = {.disabled = {"fuse_excitation"}}}), apart, "is disabled"}};
  for (const auto& [lowered, kinds, reason] : cases) {
    EXPECT_THAT(kinds_of(lowered.plan), testing::EndsWith(kinds));
    EXPECT_THAT(lowered.remarks.text(), HasSubstr(reason));
    EXPECT_THAT(verdict(lowered), HasSubstr("check passed"));
  }
}

TEST(Excitation, CheckFindsAFaultInAnInnerEpilogue) {
  for (const Variant& variant : {Variant{}, kSmallPlanes})
    for (const std::size_t inner : {0, 1, 2}) {
      const Lowered lowered = excitation(variant);
      plan::Plan faulty = lowered.plan;
      for (float& scale : first_affine(faulty.layers.at(2).stages[inner].epilogue).scale)
        scale *= 1.1F;
      EXPECT_THAT(verdict_on_kernels(lowered, faulty), HasSubstr("fused against apart"));
    }
}

TEST(SummingLayer, CheckFindsAFaultInCodesThatAreOnlySummed) {
  Network n({});
  Lowered lowered = n.finish(n.gate_of(n.depthwise()));
  Layer& summing = lowered.plan.layers.at(1);
  ASSERT_TRUE(summing.stages.back().as<plan::PartialSums>());
  ASSERT_EQ(summing.outputs().size(), 1U);
  EXPECT_THAT(verdict(lowered, 3), HasSubstr("check passed"));
  first_affine(summing.stages.front().epilogue).bias[3] += 0.5F;
  EXPECT_THAT(verdict(lowered), HasSubstr("'dw' is the first that differs: in 'pool_in_q'"));
}

TEST(SummingLayer, IsNotMergedWithASibling) {
  for (const bool first_sums : {false, true}) {
    Network n({});
    const ValueId x = n.codes("xq", n.batched_input("x", DType::f32, {2, 12, 9, 8}));
    ConvOptions options = int8_3x3(12);
    options.groups = 12;
    std::array pair{n.conv("left", x, options), n.conv("right", x, options)};
    if (!first_sums) std::swap(pair[0], pair[1]);
    const Lowered lowered = n.finish(n.node("mul", graph::Mul{}, {n.gate_of(pair[0]), pair[1]}));
    EXPECT_TRUE(std::ranges::none_of(lowered.plan.layers, &Layer::is_side_by_side));
    EXPECT_THAT(lowered.remarks.text(), HasSubstr("has taken in a pool, its sums"));
    EXPECT_THAT(verdict(lowered), HasSubstr("check passed"));
  }
}

TEST(FusedLayers, ASeparablePairAndAChainCompeteForALayer) {
  // The chain of three saves two launches, and the pair one.
  for (const auto& [links, last] : {std::pair{3, "pw0 + pw1 + pw2"}, std::pair{1, "dw + pw0"}}) {
    Network n({});
    ValueId x = n.depthwise();
    for (int link = 0; link < links; ++link)
      x = n.one_by_one("pw" + std::to_string(link), x, {.filters = 9});
    const Lowered lowered = n.finish(n.codes("out", x), true);
    EXPECT_THAT(verdict(lowered), HasSubstr("check passed"));
    EXPECT_EQ(lowered.plan.layers.size(), links == 3 ? 3U : 2U);
    EXPECT_EQ(lowered.plan.layers.back().name, last);
  }
}

TEST(FusedLayers, AMatchThatLosesALayerIsProposedAgainWithTheRest) {
  // A chain of three 1x1 convolutions is dear, so the pair takes the first.
  Network n({.dear = "convolution convolution convolution"});
  ValueId x = n.depthwise();
  for (const char* name : {"a", "b", "c", "d"}) x = n.one_by_one(name, x, {.filters = 9});
  const Lowered lowered = n.finish(n.codes("out", x), true);
  EXPECT_THAT(kinds_of(lowered.plan), HasSubstr("separable"));
  EXPECT_THAT(kinds_of(lowered.plan), HasSubstr("chain"));
  EXPECT_THAT(verdict(lowered), HasSubstr("check passed"));
}

TEST(FusedLayers, TheCpuRefusesBoth) {
  const plan::Plan pair = separable({}).plan;
  const plan::Plan block = excitation({}).plan;
  for (const plan::Price& price : cpu::make_backend()->price(std::array{pair.layers, block.layers}))
    EXPECT_THAT(price.refusal, Not(IsEmpty()));
}

}  // namespace
}  // namespace qfuse::test
