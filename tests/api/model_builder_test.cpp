#include <gmock/gmock.h>

#include "core/elements.h"
#include "qfuse/qfuse.h"

namespace qfuse {
namespace {

Tensor floats(const Shape& shape, const std::vector<float>& values) {
  return from_floats(DType::f32, shape, values);
}

Engine on_cpu(const ModelBuilder& builder) {
  return Engine::build(builder.finish(), {.device = Device::cpu()});
}

template <class Action>
void expect_refusal(Action action, const std::string& message) {
  EXPECT_THAT(action, testing::ThrowsMessage<Error>(testing::HasSubstr(message)));
}

TEST(ModelBuilder, MakesAQuantizedResidualBlockThatIsOneLayer) {
  ModelBuilder b;
  const QdqParameters halves{.scales = {0.5F}, .zero_points = {10}, .type = DType::u8};
  const auto x = b.dequantize(b.input("x", DType::u8, {kAnyExtent, 2, 3}), halves);
  Tensor filters = floats({2, 1, 3}, {1, 2, 3, -0.26F, 0, 0.5F});
  const auto weights = b.quantize_dequantize(b.constant(filters), {.scales = {1, 0.25F}});
  filters.values<float>()[0] = 100;  // the builder has its own copy
  const auto y =
      b.conv(x, weights, b.constant(floats({2}, {1, -1})), {.pads = {1, 1}, .groups = 2});
  b.output("y", b.quantize(b.relu(b.add(y, x)), {.scales = {0.25F}}));

  const Engine engine = on_cpu(b);
  EXPECT_TRUE(engine.batch_is_dynamic());
  EXPECT_EQ(engine.benchmark({.warm_up_seconds = 0, .seconds = 0}).launches, 1);
  // The channels are 1 2 3 and 4 0 -2.
  const std::vector<float> codes{12, 14, 16, 18, 10, 6};
  const NamedTensors outputs =
      engine.create_context().run({{"x", from_floats(DType::u8, {1, 2, 3}, codes)}});
  EXPECT_THAT(to_floats(outputs.at("y")), testing::ElementsAre(40, 68, 48, 12, 0, 0));
}

TEST(ModelBuilder, ConvolvesWithStridesAndDilations) {
  ModelBuilder b;
  b.output("y", b.conv(b.input("x", DType::f32, {1, 1, 7}), b.constant(floats({1, 1, 2}, {1, 10})),
                       {}, {.strides = {3}, .dilations = {2}}));
  const Tensor x = floats({1, 1, 7}, {0, 1, 2, 3, 4, 5, 6});
  EXPECT_EQ(on_cpu(b).create_context().run({{"x", x}}).at("y"), floats({1, 1, 2}, {20, 53}));
}

TEST(ModelBuilder, HasEachActivationAndSurvivesAsBytes) {
  ModelBuilder b;
  const auto x = b.input("x", DType::f32, {1, 1, 2});
  b.output("clip", b.clip(x, -0.5F, 1));
  b.output("leaky_relu", b.leaky_relu(x, 0.25F));
  b.output("sigmoid", b.sigmoid(x));
  b.output("tanh", b.tanh(x));
  b.output("silu", b.silu(x));
  b.output("hard_swish", b.hard_swish(x));
  b.output("gelu", b.gelu(x));
  b.relu(x);  // reaches no output

  const Model copy = Model::from_bytes(on_cpu(b).to_bytes());
  const NamedTensors outputs = Engine::build(copy, {.device = Device::cpu()})
                                   .create_context()
                                   .run({{"x", floats({1, 1, 2}, {-1, 2})}});
  const std::map<std::string, std::vector<float>> expected{{"clip", {-0.5F, 1}},
                                                           {"leaky_relu", {-0.25F, 2}},
                                                           {"sigmoid", {0.268941F, 0.880797F}},
                                                           {"tanh", {-0.761594F, 0.964028F}},
                                                           {"silu", {-0.268941F, 1.761594F}},
                                                           {"hard_swish", {-0.333333F, 1.666667F}},
                                                           {"gelu", {-0.158655F, 1.954500F}}};
  ASSERT_EQ(outputs.size(), expected.size());
  for (const auto& [name, values] : expected)
    EXPECT_THAT(to_floats(outputs.at(name)), testing::Pointwise(testing::FloatNear(1e-5F), values))
        << name;
}

TEST(ModelBuilder, NamesWhatIsWrong) {
  ModelBuilder b;
  expect_refusal([&] { b.finish(); }, "no outputs");
  expect_refusal([&] { b.input("x", DType::f32, {1, 0}); }, "'x' has an extent of 0");
  const auto x = b.input("x", DType::f32, {1, 3, 8});
  expect_refusal([&] { b.input("x", DType::f32, {1}); }, "two values are named 'x'");
  expect_refusal([&] { ModelBuilder().relu(x); }, "another ModelBuilder");
  expect_refusal([&] { b.quantize(x, {.scales = {0}}); }, "a scale is 0");
  expect_refusal([&] { b.quantize(x, {.scales = {1}, .zero_points = {128}}); }, "-128 to 127");
  expect_refusal([&] { b.dequantize(x, {.scales = {1}}); }, "'x' is float32; expected int8");

  b.output("y", b.conv(x, b.constant(Tensor(DType::f32, {4, 2, 3}))));
  expect_refusal([&] { on_cpu(b); }, "has 3 channels, but the weights");
}

}  // namespace
}  // namespace qfuse
