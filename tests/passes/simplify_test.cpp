#include "core/elements.h"
#include "passes/pass_fixture.h"

namespace qfuse::passes {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;
using ::testing::UnorderedElementsAre;

using Cleaning = PassTest;

TEST_F(Cleaning, RemovesDeadNodesButNoOutputs) {
  const ValueId kept = b.relu("kept", x);
  b.relu("dead", b.max_pool("dying", kept, kPool));
  EXPECT_EQ(run_only("remove_dead_nodes", {kept}), "Relu");
}

TEST_F(Cleaning, RemovesIdentitiesUnlessTheyNameAnOutput) {
  const ValueId inner = b.node("b", Identity{}, {b.node("a", Identity{}, {x})});
  const ValueId sum = b.add("sum", inner, inner);
  EXPECT_EQ(run_only("remove_identities", {b.node("y", Identity{}, {sum})}), "Add Identity");
  EXPECT_THAT(producer(sum).absorbed, UnorderedElementsAre("a", "b"));
}

TEST_F(Cleaning, KeepsEveryNodeThatAnOutputNeeds) {
  EXPECT_EQ(run_only("remove_dead_nodes", {b.max_pool("y", b.relu("r", x), kPool)}),
            "Relu MaxPool");
}

TEST_F(Cleaning, RemovesOnlyCastsThatKeepTheType) {
  const ValueId halves =
      b.node("halves", Cast{DType::f16}, {b.node("same", Cast{DType::f32}, {x})});
  EXPECT_EQ(run_only("remove_identities", {b.relu("y", halves)}), "Cast Relu");
  EXPECT_THAT(producer(halves).absorbed, ElementsAre("same"));
}

using MergeCasts = PassTest;

TEST_F(MergeCasts, UncoversAPairBetweenHalves) {
  const ValueId floats = b.node("up", Cast{DType::f32}, {b.input("h", DType::f16, {3, 50})});
  const ValueId y = b.node("y", Cast{DType::f16}, {b.qdq("pair", floats, {.zero_point = 5})});
  EXPECT_EQ(run_only("merge_casts", {y}), "Q DQ");
  EXPECT_THAT(producer(y).absorbed, ElementsAre("y"));
}

TEST_F(MergeCasts, KeepsARoundingToHalves) {
  const ValueId pair = b.qdq("pair", b.node("down", Cast{DType::f16}, {x}));
  EXPECT_EQ(run_only("merge_casts", {b.node("y", Cast{DType::f32}, {pair})}), "Cast Q DQ Cast");
}

using SkipExpands = PassTest;

TEST_F(SkipExpands, LeavesTheBroadcastToTheProduct) {
  const ValueId gate = b.node("gate", GlobalAveragePool{}, {x});
  const ValueId wide = b.node("wide", Expand{}, {gate, b.integers({1, 1, 1, 11})});
  EXPECT_EQ(run_only("skip_expands", {b.node("y", Mul{}, {x, wide})}), "GlobalAveragePool Mul");
}

TEST_F(SkipExpands, KeepsOneThatGivesTheResultItsShape) {
  const ValueId gate = b.node("gate", GlobalAveragePool{}, {x});
  const ValueId wide = b.node("wide", Expand{}, {gate, b.integers({1, 1, 1, 11})});
  EXPECT_EQ(run_only("skip_expands", {b.node("y", Mul{}, {gate, wide})}),
            "GlobalAveragePool Expand Mul");
}

using SimplifyOperators = PassTest;

TEST_F(SimplifyOperators, MakesActivationsOfOperatorsWithOneNumber) {
  const ValueId two = b.constant(tensor_of(DType::f32, {1}, {2}));
  const ValueId square = b.node("square", Combine{Combine::Kind::pow}, {x, two});
  const ValueId y = b.node("y", Combine{Combine::Kind::min}, {two, square});
  EXPECT_EQ(run_only("", {y}), "Pow Clip");
  EXPECT_TRUE(is<Pow>(producer(square).op));
}

TEST_F(SimplifyOperators, MakesPoolsOfReductionsOverTheImage) {
  const ValueId image = b.integers({-1, 2});
  const ValueId mean = b.node("mean", Reduce{Reduce::Kind::mean}, {x, image});
  EXPECT_EQ(run_only("", {mean, b.node("max", Reduce{Reduce::Kind::max, false}, {x, image})}),
            "ReduceMean GlobalMaxPool Reshape");
  EXPECT_TRUE(is<ReduceMean>(producer(mean).op));
}

TEST_F(SimplifyOperators, LeavesOtherNumbersAndAxes) {
  const ValueId most = b.node("most", Combine{Combine::Kind::max}, {x, b.random(DType::f32, {11})});
  const ValueId y = b.node("y", Reduce{Reduce::Kind::max}, {most, b.integers({1, 3})});
  EXPECT_EQ(run_only("", {y}), "Max ReduceMax");
}

TEST_F(SimplifyOperators, LeavesNoSplitAndNoMoveOfBlocks) {
  const ValueId part = b.node("part", Split{1, 1, 2}, {x, b.integers({1, 4})});
  EXPECT_EQ(run_only("", {b.node("y", MoveBlocks{.size = 2}, {part})}),
            "Slice Reshape Transpose Reshape");
}

class MergeActivations : public PassTest {
 protected:
  ValueId gated(ValueId gate) { return b.node("y", Mul{}, {gate, x}); }

  /// Unlike run(), it lets the merged formula round in its own way.
  std::string merge(const std::vector<ValueId>& outputs) {
    const Graph before = after = b.finish(outputs);
    optimize(after, {}, remarks);
    const Tensors inputs = random_inputs(before, Seed{8});
    EXPECT_THAT(to_floats(interpret(after, inputs).at("y")),
                Pointwise(FloatNear(1e-6F), to_floats(interpret(before, inputs).at("y"))));
    return op_sequence(after);
  }
};

TEST_F(MergeActivations, MakesSwishOfASigmoidGate) {
  EXPECT_EQ(merge({gated(b.node("gate", Sigmoid{}, {x}))}), "Swish");
}

TEST_F(MergeActivations, DeclinesWhenTheGateIsNeededToo) {
  const ValueId gate = b.node("gate", Sigmoid{}, {x});
  EXPECT_EQ(merge({gated(gate), gate}), "Sigmoid Mul");
}

TEST_F(MergeActivations, KeepsARoundingOfTheGate) {
  EXPECT_EQ(merge({gated(b.qdq("codes", b.node("gate", Sigmoid{}, {x})))}),
            "Sigmoid QuantizeLinear DequantizeLinear Mul");
}

TEST_F(MergeActivations, DeclinesAHardSigmoidOfAnotherSlope) {
  EXPECT_EQ(merge({gated(b.node("gate", HardSigmoid{0.2F}, {x}))}), "HardSigmoid Mul");
}

}  // namespace
}  // namespace qfuse::passes
