#include "graph/graph.h"

#include <gmock/gmock.h>

#include "graph/bind.h"
#include "graph/patch.h"
#include "graph/quantization.h"
#include "graph/verify.h"
#include "graph/window.h"
#include "support/errors.h"
#include "support/graph_builder.h"

namespace qfuse::graph {
namespace {

using namespace test;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

Graph convolution_of_open_shape() {
  Graph graph;
  const std::vector<Dimension> declared{{.symbol = "N"}, {3}, {}, {}};
  const ValueId x = graph.add_input("x", DType::f32, declared);
  const ValueId w = graph.add_constant("w", Tensor(DType::f32, {5, 3, 3, 3}));
  graph.add_output(graph.add_node("stem", Conv{}, {x, w}, "y"));
  return graph;
}

std::string bind_error(const InputShapes& shapes) {
  return message_of([&] { bind_shapes(convolution_of_open_shape(), shapes); });
}

TEST(Bind, InfersShapesAndKeepsTheDeclaredOnes) {
  const Graph first = bind_shapes(convolution_of_open_shape(), {{"x", {2, 3, 9, 11}}});
  const Graph second = bind_shapes(first, {{"x", {7, 3, 5, 3}}});
  EXPECT_THAT(first.shape(first.outputs()[0].value), ElementsAre(2, 5, 7, 9));
  EXPECT_THAT(second.shape(second.outputs()[0].value), ElementsAre(7, 5, 3, 1));
  EXPECT_EQ(describe(second.inputs()[0].declared), "Nx3x?x?");
}

TEST(Bind, SaysWhatItFoundAndExpected) {
  EXPECT_EQ(bind_error({{"x", {2, 4, 9, 9}}}),
            "the input 'x' has shape 2x4x9x9, but the model expects Nx3x?x?");
  EXPECT_THAT(bind_error({{"x", {2, 3, 9}}}), HasSubstr("2x3x9, but the model expects Nx3x?x?"));
  EXPECT_THAT(bind_error({{"x", {0, 3, 9, 9}}}), HasSubstr("at least one element"));
  EXPECT_EQ(bind_error({{"w", {1}}}), "the model has no input 'w'; its inputs are: 'x'");
  EXPECT_THAT(bind_error({}), HasSubstr("--shape x="));
  EXPECT_EQ(bind_error({{"x", {1, 3, 2, 9}}}),
            "Conv 'stem': its window spans 3 elements, but the padded input has only 2");
}

TEST(Bind, FollowsShapeArithmetic) {
  GraphBuilder b(Seed{1});
  const ValueId x = b.batched_input("x", DType::f32, {2, 3, 5});
  const ValueId batch = b.node(
      "batch", Gather{}, {b.node("shape", ShapeOf{}, {x}), b.constant(Tensor(DType::i64, {}))});
  const ValueId list = b.node("list", Unsqueeze{}, {batch, b.integers({0})});
  const ValueId y =
      b.node("y", Reshape{}, {x, b.node("target", Concat{}, {list, b.integers({-1})})});
  EXPECT_THAT(bind_shapes(b.finish({y}), {{"x", {7, 3, 5}}}).shape(y), ElementsAre(7, 15));
}

/// The shape that `op` gives for inputs of these shapes and a list of integers, or its error.
std::string inferred(const Op& op, const std::vector<Shape>& shapes, const Shape& integers = {}) {
  GraphBuilder b(Seed{1});
  std::vector<ValueId> inputs{b.input("x", DType::f32, shapes[0])};
  for (std::size_t i = 1; i < shapes.size(); ++i) inputs.push_back(b.random(DType::f32, shapes[i]));
  if (!integers.empty()) inputs.push_back(b.integers(integers));
  try {
    return to_string(b.shape(b.node("n", op, inputs)));
  } catch (const Error& error) {
    return error.what();
  }
}

TEST(InferShape, Reshapes) {
  EXPECT_EQ(inferred(Flatten{}, {{2, 3, 5}}), "2x15");
  EXPECT_EQ(inferred(Flatten{0}, {{2, 3, 5}}), "1x30");
  EXPECT_EQ(inferred(Flatten{3}, {{2, 3, 5}}), "30x1");
  EXPECT_EQ(inferred(Flatten{-1}, {{2, 3, 5}}), "6x5");
  EXPECT_EQ(inferred(Reshape{}, {{2, 3, 5}}, {0, -1, 3}), "2x5x3");
  EXPECT_EQ(inferred(Squeeze{}, {{1, 3, 1, 1}}), "3");
  EXPECT_EQ(inferred(Squeeze{}, {{1, 3, 1, 1}}, {-1, 2}), "1x3");
  EXPECT_EQ(inferred(Unsqueeze{}, {{2, 3}}, {-1, 0}), "1x2x3x1");
  EXPECT_EQ(inferred(ReduceMean{false}, {{2, 3, 4, 5}}, {-1, -2}), "2x3");
}

TEST(InferShape, RefusesWhatDoesNotFit) {
  EXPECT_THAT(inferred(Conv{}, {{1, 4, 5}, {2, 3, 1}}),
              HasSubstr("Conv 'n': 'x' (1x4x5) has 4 channels, but the weights"));
  EXPECT_THAT(inferred(Conv{.groups = 0}, {{1, 4, 5}, {2, 4, 1}}), HasSubstr("group is 0"));
  EXPECT_THAT(inferred(Conv{{.strides = {0}}}, {{1, 4, 5}, {2, 4, 1}}),
              HasSubstr("strides is [0]"));
  EXPECT_THAT(inferred(Conv{{.pads = {1}}}, {{1, 4, 5}, {2, 4, 1}}),
              HasSubstr("expected 2 values"));
  EXPECT_THAT(inferred(Conv{}, {{1, 4, 5}, {2, 4, 1}, {3}}), HasSubstr("shape 3; expected 2"));
  EXPECT_THAT(inferred(Conv{}, {{1, 4, 5}, {2, 4}}), HasSubstr("expect rank 2"));
  EXPECT_THAT(inferred(Gemm{}, {{2, 3}, {4, 5}}), HasSubstr("has 3 features"));
  EXPECT_THAT(inferred(Gemm{}, {{1, 3}, {3, 5}, {2, 5}}), HasSubstr("does not broadcast"));
  EXPECT_THAT(inferred(Add{}, {{2, 3}, {2}}), HasSubstr("do not broadcast"));
  EXPECT_THAT(inferred(Reshape{}, {{2, 3}}, {4, -1}), HasSubstr("do not fit the shape [4, -1]"));
  EXPECT_THAT(inferred(Reshape{}, {{2, 3}}, {-1, -1}), HasSubstr("do not fit"));
  EXPECT_THAT(inferred(Reshape{true}, {{2, 3}}, {0, -1}), HasSubstr("do not fit"));
  EXPECT_THAT(inferred(Squeeze{}, {{2, 3}}, {1}), HasSubstr("has length 3; expected 1"));
  EXPECT_THAT(inferred(Unsqueeze{}, {{2}}, {0, -3}), HasSubstr("one axis twice"));
  EXPECT_THAT(inferred(ReduceMean{}, {{2, 3, 4, 5}}, {-1}), HasSubstr("all the spatial axes"));
  EXPECT_THAT(inferred(Quantize{}, {{32, 3}, {32}}), HasSubstr("set axis=0"));
  EXPECT_THAT(inferred(MaxPool{{.kernel = {2}, .pads = {2, 0}}}, {{1, 1, 5}}),
              HasSubstr("only padding"));
  EXPECT_THAT(inferred(MaxPool{{.kernel = {2}, .dilations = {2}, .pads = {1, 1}}}, {{1, 1, 1}}),
              HasSubstr("only padding"));
}

TEST(Window, AutoPadPutsTheOddElementAfterOrBefore) {
  const auto pads = [](AutoPad mode) {
    const WindowAxis axis = resolve_window(
        {.kernel = {3}, .strides = {2}, .dilations = {2}, .auto_pad = mode}, {1, 1, 8})[0];
    return Shape{axis.pad_before, axis.pad_after, axis.output};
  };
  EXPECT_THAT(pads(AutoPad::same_upper), ElementsAre(1, 2, 4));
  EXPECT_THAT(pads(AutoPad::same_lower), ElementsAre(2, 1, 4));
  EXPECT_THAT(pads(AutoPad::valid), ElementsAre(0, 0, 2));
}

TEST(Window, CeilModeAddsNoWindowThatStartsInThePadding) {
  const WindowAttributes pool{.kernel = {2}, .strides = {2}, .pads = {1, 1}, .ceil_mode = true};
  EXPECT_EQ(resolve_window(pool, {1, 1, 5})[0].output, 3);
  EXPECT_EQ(resolve_window(pool, {1, 1, 6})[0].output, 4);
}

TEST(Quantization, HasOneFormForEqualParameters) {
  GraphBuilder b(Seed{1});
  const ValueId x = b.input("x", DType::f32, {2, 3});
  const ValueId full = b.quantize("full", x, {.scale = 0.3F, .type = DType::u8});
  const ValueId terse =
      b.node("terse", Quantize{.axis = 7}, {x, b.constant(tensor_of(DType::f32, {1}, {0.3F}))});
  const ValueId per_axis = b.node("axis", Quantize{.axis = -1}, {x, b.random(DType::f32, {3})});
  const ValueId zero = b.quantize("zero", x, {.scale = 0});
  const Graph graph = b.finish({full, terse, per_axis, zero});
  const auto of = [&](ValueId value) { return quantization_of(graph, *graph.producer(value)); };

  EXPECT_TRUE(of(full) == of(terse));
  EXPECT_TRUE(of(terse).per_tensor());
  EXPECT_EQ(of(per_axis).axis, 1U);
  EXPECT_THAT(of(per_axis).zero_points, ElementsAre(0, 0, 0));
  EXPECT_THAT(message_of([&] { of(zero); }), HasSubstr("QuantizeLinear 'zero' has the scale 0"));
}

class PatchTest : public ::testing::Test {
 protected:
  GraphBuilder b{Seed{1}};
  ValueId x = b.input("x", DType::f32, {2, 3});
  ValueId first = b.relu("first", x);
  ValueId second = b.relu("second", first);
  ValueId y = b.add("y", second, second);
  Graph graph = b.finish({y});
  Patch patch{graph, "trial"};

  NodeId node(ValueId value) const { return *graph.producer(value); }
  std::string fault() {
    return message_of<std::logic_error>([&] {
      graph.apply(patch);
      verify(graph, "trial");
    });
  }
};

TEST_F(PatchTest, ANewDefinitionTakesOverTheName) {
  const ValueId inner = patch.add(node(second), Identity{}, {x});
  patch.replace(second, patch.add_copy(node(first), inner));
  patch.remove(node(first));
  patch.remove(node(second));
  ASSERT_EQ(fault(), "no error");
  EXPECT_EQ(op_sequence(graph), "Identity Relu Add");
  EXPECT_EQ(graph.find_value("second"), second);
  EXPECT_EQ(graph.find_value("first"), std::nullopt);
  EXPECT_THAT(graph.name(inner), HasSubstr("#"));
}

TEST_F(PatchTest, AnExistingValueTakesOverTheReaders) {
  patch.absorb(node(second), first);
  patch.replace(second, first);
  patch.remove(node(second));
  ASSERT_EQ(fault(), "no error");
  EXPECT_EQ(graph.use_count(first), 2U);
  EXPECT_THAT(graph.node(node(first)).absorbed, ElementsAre("second"));
}

TEST_F(PatchTest, MayNotRemoveWhatIsRead) {
  patch.remove(node(first));
  EXPECT_THAT(fault(), HasSubstr("trial removes the needed value 'first'"));
}

TEST_F(PatchTest, MayNotChangeAShape) {
  patch.replace(first, patch.add(node(first), Flatten{0}, {x}));
  EXPECT_THAT(fault(), HasSubstr("trial changes the shape of 'first'"));
}

TEST_F(PatchTest, MayNotRenameAnOutput) {
  patch.replace(y, first);
  EXPECT_THAT(fault(), HasSubstr("trial renames the output 'y'"));
}

TEST_F(PatchTest, TheVerifierFindsACycle) {
  patch.replace(first, second);
  EXPECT_THAT(fault(), HasSubstr("after trial, 'second' is read before it exists"));
}

TEST_F(PatchTest, TheVerifierFindsASecondDefinition) {
  patch.replace(first, patch.add_copy(node(first), x));
  EXPECT_THAT(fault(), HasSubstr("'first' has two definitions"));
}

}  // namespace
}  // namespace qfuse::graph
