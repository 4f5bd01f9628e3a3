#include "graph/bind.h"
#include "passes/pass_fixture.h"
#include "passes/quantize_weights.h"

namespace qfuse::passes {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

using Folding = PassTest;

TEST_F(Folding, KeepsWeightsAsCodesBehindTheirDequantize) {
  const ValueId y = b.conv("y", x, {.filters = 7, .kernel = {3, 3}, .quantize_weights = true});
  EXPECT_EQ(run({y}), "DQ Conv");
  const Node& dequantize = producer(producer(y).inputs[1]);
  EXPECT_EQ(after.constant(dequantize.inputs[0])->type(), DType::i8);
  EXPECT_THAT(dequantize.absorbed, ElementsAre("y_wq"));
}

TEST_F(Folding, FoldsParametersWithEveryPassDisabled) {
  const ValueId weights = b.node("w", Cast{DType::f32}, {b.random(DType::f64, {3, 5, 1, 1})});
  const ValueId bias = b.node("bias", Dequantize{},
                              {b.random(DType::i32, {3}, -999, 999), b.random(DType::f32, {1})});
  const ValueId y = b.node("y", Conv{}, {x, weights, bias});
  EXPECT_EQ(run_only("", {y}), "Conv");
  EXPECT_THAT(producer(y).absorbed, ElementsAre("w", "bias"));
}

TEST_F(Folding, FoldsShapeArithmeticWithEveryPassDisabled) {
  const ValueId batch =
      b.node("batch", Gather{}, {b.node("shape", ShapeOf{}, {x}), b.integers({0})});
  const ValueId target = b.node("target", Concat{}, {batch, b.integers({-1})});
  const ValueId y = b.node("y", Reshape{}, {x, target});
  EXPECT_EQ(run_only("", {y}), "Reshape");
  EXPECT_THAT(producer(y).absorbed, ElementsAre("shape", "batch", "target"));
}

TEST_F(Folding, FoldsConstantDataOnlyIfEnabled) {
  const ValueId y = b.add("y", x, b.qdq("c", b.relu("r", b.random(DType::f32, {5, 1, 1}))));
  EXPECT_EQ(run({y}), "Add");
  EXPECT_EQ(run({y}, {"fold_constants"}), "Relu Q DQ Add");
}

TEST_F(Folding, SaysWhenWeightsLoseTheirCodes) {
  // The reshape splits the axis of the scales.
  const ValueId matrix = b.node("w_dq", Dequantize{0},
                                {b.random(DType::i8, {15}, -99, 99), b.random(DType::f32, {15})});
  const ValueId weights = b.node("kernel", Reshape{}, {matrix, b.integers({3, 5, 1, 1})});
  EXPECT_EQ(run({b.node("y", Conv{}, {x, weights})}), "Conv");
  EXPECT_THAT(remarks.text(), HasSubstr("w_dq, y: the weights 'kernel' are rearranged"));
}

TEST_F(Folding, QuantizeWeightsNeedsNoShapesAndFreesTheFloats) {
  const ValueId floats = b.random(DType::f32, {3, 5, 1, 1});
  const ValueId weights = b.qdq("w", b.node("alias", Identity{}, {floats}));
  const Graph before = b.finish_unbound({b.node("y", Conv{}, {b.qdq("x", x), weights})});
  after = before;
  quantize_weights(after);

  EXPECT_EQ(op_sequence(after), "DequantizeLinear QuantizeLinear DequantizeLinear Conv");
  EXPECT_EQ(after.constant(floats), nullptr);
  EXPECT_THAT(producer(weights).absorbed, ElementsAre("alias", "w_q"));
  const Tensors inputs = random_inputs(bind_shapes(after, {{"x", {3, 5, 9, 11}}}), Seed{1});
  EXPECT_TRUE(interpret(after, inputs) == interpret(before, inputs));
}

}  // namespace
}  // namespace qfuse::passes
