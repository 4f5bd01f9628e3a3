#include "plan/fuse/select.h"

#include "cpu/backend.h"
#include "plan/harness.h"
#include "plan/ir/conversion.h"
#include "plan/memory/arena.h"

namespace qfuse::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;

/// Charges 10 us a layer, and a surcharge for each fusion. It runs nothing.
class Tariff : public plan::Backend {
 public:
  Tariff(double conversion, double max_pool) : conversion_(conversion), max_pool_(max_pool) {}

  std::vector<plan::Price> price(std::span<const std::vector<plan::Layer>> forms) override {
    calls.push_back(forms.size());
    std::vector<plan::Price> prices;
    for (const std::vector<plan::Layer>& layers : forms) {
      double& total = prices.emplace_back().microseconds;
      for (const plan::Layer& layer : layers) {
        total += 10;
        if (layer.as<plan::Pointwise>()) continue;
        if (!layer.input().has_pixel_pitch()) total += conversion_;
        if (layer.stages.size() > 1 && layer.stages.back().as<plan::Pooling>()) total += max_pool_;
      }
    }
    return prices;
  }

  std::string device_name() const override { return "tariff"; }
  std::shared_ptr<const plan::Program> compile(plan::Plan) override { return nullptr; }
  plan::Memory allocate(std::int64_t) const override { return nullptr; }
  void upload(void*, std::span<const std::byte>) const override {}
  void download(std::span<std::byte>, const void*) const override {}
  std::vector<double> time(const std::function<void(plan::Stream)>&, int) const override {
    return {};
  }

  std::vector<std::size_t> calls;  ///< The number of forms in each.

 private:
  double conversion_;
  double max_pool_;
};

struct Stem {
  std::int64_t channels = 3;
  bool quantized = true;
  bool intermediates_are_outputs = false;
  plan::Options options;
};

Lowered choose(const Stem& stem, plan::Backend& backend) {
  GraphBuilder b(Seed{1});
  const auto quantized = [&](const std::string& name, ValueId value) {
    return stem.quantized ? b.qdq(name, value, {0.021F, 114, DType::u8}) : value;
  };
  ConvOptions options = int8_3x3(8);
  options.quantize_weights = stem.quantized;
  const ValueId x = quantized("xq", b.input("x", DType::f32, {2, stem.channels, 11, 9}));
  const ValueId y = b.relu("relu", b.conv("stem", x, options));
  const ValueId pooled = b.max_pool("pool", y, {.kernel = {3, 3}, .strides = {2, 2}});
  std::vector<ValueId> outputs{b.conv("next", quantized("yq", pooled), options)};
  if (stem.intermediates_are_outputs) outputs.insert(outputs.end(), {x, y});

  Lowered lowered = lower(b, outputs, stem.options);
  plan::fuse(lowered.plan, backend, stem.options, lowered.remarks);
  return lowered;
}

TEST(Alternatives, AStemTakesInItsConversionAndMaxPoolWhenThatIsCheapest) {
  Tariff backend(1, 1);
  const Lowered lowered = choose({}, backend);
  const plan::Plan& plan = lowered.plan;

  EXPECT_THAT(backend.calls, testing::ElementsAre(4));
  ASSERT_EQ(kinds_of(plan), "convolution convolution");
  const plan::Layer& stem = plan.layers[0];
  EXPECT_EQ(stem.name, "stem + pool");
  EXPECT_THAT(stem.nodes(), IsSupersetOf({"xq_q", "xq_dq", "stem", "relu", "pool", "yq_q"}));
  ASSERT_EQ(stem.stages.size(), 3U);
  EXPECT_EQ(steps_of(stem.stages[1]), "Source Affine Activate Round");
  EXPECT_EQ(plan::as_conversion(stem.head(), convolution_of(stem.stages[1]))->scale, 0.021F);
  EXPECT_EQ(stem.stages[2].as<plan::Pooling>()->window.output, (plan::Spatial{1, 5, 4}));
  EXPECT_EQ(stem.input().buffer, plan.inputs[0].buffer);
  EXPECT_EQ(stem.first_output().buffer, plan.layers[1].input().buffer);
  EXPECT_EQ(plan.layers[1].outputs().at(0).buffer, plan.outputs[0].buffer);
  EXPECT_EQ(plan::plan_memory(plan, plan.batch).peak_live_bytes,
            plan.buffers[stem.first_output().buffer].bytes);
  EXPECT_THAT(lowered.remarks.all(), IsEmpty());
}

TEST(Alternatives, FloatStemsFuseTooWhetherOrNotTheTypeChanges) {
  for (const bool fp16 : {false, true}) {
    Tariff backend(1, 1);
    const Lowered lowered = choose({.quantized = false, .options = {.fp16 = fp16}}, backend);
    ASSERT_EQ(kinds_of(lowered.plan), "convolution convolution");
    EXPECT_EQ(lowered.plan.layers[0].input().type, DType::f32);
  }
}

TEST(Alternatives, AFusionThatIsSlowerLosesAloneAndSaysSo) {
  Tariff slow_pool(1, 25);
  const Lowered without_pool = choose({}, slow_pool);
  EXPECT_EQ(kinds_of(without_pool.plan), "convolution max_pool convolution");
  EXPECT_THAT(without_pool.remarks.text(),
              HasSubstr("'pool' is not fused into 'stem': fused takes 36.0 us, apart 21.0 us"));

  Tariff slow_conversion(25, 1);
  const Lowered without_conversion = choose({}, slow_conversion);
  EXPECT_EQ(kinds_of(without_conversion.plan), "pointwise convolution convolution");
  EXPECT_THAT(without_conversion.remarks.text(), HasSubstr("conversion of 'x' is not fused"));
}

TEST(Alternatives, ARefusalKeepsTheBasicPlan) {
  const Lowered lowered = choose({}, *cpu::make_backend());
  EXPECT_EQ(kinds_of(lowered.plan), "pointwise convolution max_pool convolution");
  EXPECT_EQ(lowered.remarks.all().size(), 2U);
  EXPECT_TRUE(is_right(lowered));
}

TEST(Alternatives, AreNotOfferedWhereTheyDoNotApply) {
  Tariff backend(1, 1);
  EXPECT_EQ(kinds_of(choose({.channels = 5}, backend).plan), "pointwise convolution convolution");

  const Lowered shared = choose({.intermediates_are_outputs = true}, backend);
  EXPECT_EQ(kinds_of(shared.plan), "pointwise convolution max_pool convolution");
  EXPECT_THAT(shared.remarks.text(), HasSubstr("also needed elsewhere"));

  const Lowered disabled =
      choose({.options = {.disabled = {"fuse_input_conversion", "fuse_max_pool"}}}, backend);
  EXPECT_EQ(kinds_of(disabled.plan), "pointwise convolution max_pool convolution");
  EXPECT_THAT(disabled.remarks.text(), HasSubstr("fuse_max_pool is disabled"));
}

}  // namespace
}  // namespace qfuse::test
