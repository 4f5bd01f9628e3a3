#include "passes/pass_fixture.h"

namespace qfuse::passes {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

using MergeQdq = PassTest;

TEST_F(MergeQdq, MergesEqualParametersOfDifferentNames) {
  const ValueId first = b.qdq("a", x);
  const ValueId y = b.add("y", first, b.qdq("b", x));
  EXPECT_EQ(run_only("merge_duplicate_qdq", {y}), "Q DQ Add");
  EXPECT_THAT(producer(first).absorbed, ElementsAre("b_dq"));
  EXPECT_THAT(producer(producer(first).inputs[0]).absorbed, ElementsAre("b_q"));
}

TEST_F(MergeQdq, KeepsDifferentScalesZeroPointsAndTypesApart) {
  EXPECT_EQ(run({b.qdq("a", x), b.qdq("b", x, {.scale = 0.0371F}), b.qdq("c", x, {.zero_point = 1}),
                 b.qdq("d", x, {.type = DType::u8})}),
            "Q DQ Q DQ Q DQ Q DQ");
}

TEST_F(MergeQdq, KeepsEveryOutputOfTheModel) {
  const ValueId y = b.qdq("a", x);
  EXPECT_EQ(run({y, b.quantize("b", x), b.quantize("c", x)}), "Q DQ Q");
}

using MoveQuantize = PassTest;

TEST_F(MoveQuantize, CrossesPoolsAndReshapes) {
  const ValueId flat = b.node("flat", Flatten{}, {b.max_pool("pool", b.relu("r", x), kPool)});
  const ValueId y = b.quantize("y", flat, {.scale = 0.011F, .zero_point = 37, .type = DType::u8});
  EXPECT_EQ(run_only("move_quantize_up", {y}), "Relu Q MaxPool Flatten");
  EXPECT_EQ(producer(y).name, "flat");
  EXPECT_EQ(after.find_value("pool"), std::nullopt);
  EXPECT_THAT(remarks.all(), IsEmpty());
}

TEST_F(MoveQuantize, MergesDuplicatesThatMeetOnTheWay) {
  const ValueId pool = b.max_pool("pool", x, kPool);
  const ValueId flat = b.quantize("a", b.node("flat", Flatten{}, {pool}));
  EXPECT_EQ(run({flat, b.quantize("b", pool), b.quantize("c", x)}), "Q MaxPool Flatten");
}

TEST_F(MoveQuantize, DeclinesWhenTheFloatsAreNeededToo) {
  const ValueId pool = b.max_pool("pool", x, kPool);
  EXPECT_EQ(run({b.quantize("y", pool), pool}), "MaxPool Q");
  EXPECT_THAT(remarks.text(), HasSubstr("y, pool: MaxPool 'pool' works on floats, because its "
                                        "result 'pool' is also needed unquantized"));
}

TEST_F(MoveQuantize, DeclinesWhenReadersDisagree) {
  const ValueId pool = b.max_pool("pool", x, kPool);
  EXPECT_EQ(run({b.quantize("a", pool), b.quantize("b", pool, {.scale = 0.05F})}), "MaxPool Q Q");
  EXPECT_THAT(remarks.text(), HasSubstr("more than one way"));
}

TEST_F(MoveQuantize, ANegativeScaleCrossesAReshapeButNoPool) {
  const ValueId flat = b.node("flat", Flatten{}, {b.max_pool("pool", x, kPool)});
  EXPECT_EQ(run({b.quantize("y", flat, {.scale = -0.03F})}), "MaxPool Q Flatten");
  EXPECT_THAT(remarks.text(), HasSubstr("not positive"));
}

TEST_F(MoveQuantize, DeclinesScalesPerAxis) {
  const ValueId flat = b.node("flat", Flatten{3}, {x});
  EXPECT_EQ(run({b.node("y", Quantize{}, {flat, b.random(DType::f32, {11}, 0.01F, 0.02F)})}),
            "Flatten Q");
  EXPECT_THAT(remarks.text(), HasSubstr("per tensor"));
}

using MoveDequantize = PassTest;

TEST_F(MoveDequantize, CrossesPoolsAndReshapes) {
  const ValueId pool = b.max_pool("pool", b.qdq("x", x, {.zero_point = -9}), kPool);
  EXPECT_EQ(run_only("move_dequantize_down", {b.node("y", Flatten{}, {pool})}),
            "Q MaxPool Flatten DQ");
}

TEST_F(MoveDequantize, StaysForOtherReaders) {
  const ValueId floats = b.qdq("x", x);
  EXPECT_EQ(run({b.relu("r", floats), b.max_pool("pool", floats, kPool)}), "Q DQ Relu MaxPool DQ");
}

TEST_F(MoveDequantize, DeclinesANegativeScaleBeforeAPool) {
  EXPECT_EQ(run({b.max_pool("pool", b.qdq("x", x, {.scale = -0.03F}), kPool)}), "Q DQ MaxPool");
  EXPECT_THAT(remarks.text(), HasSubstr("x_dq, pool: MaxPool 'pool' works on floats"));
}

using CancelRequantize = PassTest;

TEST_F(CancelRequantize, LeavesAPoolBetweenEqualPairsOnCodes) {
  const CodeOptions codes{.scale = 0.013F, .zero_point = 101, .type = DType::u8};
  const ValueId y = b.qdq("y", b.max_pool("pool", b.qdq("x", x, codes), kPool), codes);
  EXPECT_EQ(run({y}), "Q MaxPool DQ");
  EXPECT_THAT(producer(y).absorbed, ElementsAre("x_dq", "y_q"));
}

TEST_F(CancelRequantize, KeepsARoundingToAnotherScale) {
  EXPECT_EQ(run({b.qdq("y", b.max_pool("pool", b.qdq("x", x), kPool), {.scale = 0.05F})}),
            "Q MaxPool DQ Q DQ");
}

TEST_F(CancelRequantize, KeepsAPairWhoseHalvesOverflow) {
  const ValueId codes = b.input("codes", DType::i8, {300});
  const ValueId halves =
      b.node("halves", Dequantize{}, {codes, b.constant(tensor_of(DType::f16, {}, {1000}))});
  EXPECT_EQ(run({b.dequantize("y", b.quantize("q", halves, {.scale = 1000}))}), "DQ Q DQ");
}

using RearrangeWeightCodes = PassTest;

TEST_F(RearrangeWeightCodes, FoldsTheReshapeAndTransposeOfDepthwiseWeights) {
  const ValueId codes = b.random(DType::i8, {3, 3, 5, 2}, -99, 99);
  ValueId weights = b.node("w", Dequantize{2},
                           {codes, b.random(DType::f32, {5}), b.random(DType::i8, {5}, -9, 9)});
  weights = b.node("merged", Reshape{}, {weights, b.integers({3, 3, 1, 10})});
  weights = b.node("oihw", Transpose{{3, 2, 0, 1}}, {weights});
  EXPECT_EQ(run({b.node("y", Conv{.groups = 5}, {x, weights})}), "DQ Conv");
  EXPECT_EQ(std::get<Dequantize>(producer(weights).op).axis, 0);
  EXPECT_THAT(after.shape(producer(weights).inputs[1]), ElementsAre(10));
  EXPECT_THAT(remarks.all(), IsEmpty());
}

class HalveWideWeights : public PassTest {
 protected:
  /// Powers of two as scales keep the interpreter's floats exact.
  ValueId weights(const std::string& name, const Shape& shape, const std::vector<float>& zeros,
                  std::int64_t axis = 0) {
    const Shape count{std::ssize(zeros)};
    return b.node(name, Dequantize{axis},
                  {b.random(DType::u8, shape, 0, 255), b.random(DType::f32, count, 0.25F, 0.25F),
                   b.constant(tensor_of(DType::u8, count, zeros))});
  }

  ValueId codes = b.qdq("x", x, {.scale = 0.03125F, .zero_point = 114, .type = DType::u8});
};

TEST_F(HalveWideWeights, LetsSiblingsShareTheirDoubledInput) {
  const ValueId y =
      b.node("y", Conv{{.pads = {1, 1, 1, 1}}}, {codes, weights("a", {3, 5, 3, 3}, {1, 128, 255})});
  EXPECT_EQ(run({y, b.node("z", Conv{}, {codes, weights("b", {7, 5, 1, 1}, {60})})}),
            "Q Concat DQ DQ Conv DQ Conv");
  const Node& dequantize = producer(producer(y).inputs[1]);
  EXPECT_EQ(after.type(dequantize.inputs[0]), DType::i8);
  EXPECT_THAT(after.shape(dequantize.inputs[0]), ElementsAre(3, 10, 3, 3));
  EXPECT_THAT(remarks.text(), HasSubstr("Conv 'y' does twice the work"));
}

TEST_F(HalveWideWeights, DoublesTheLastAxisForAMatMul) {
  EXPECT_EQ(run({b.node("y", MatMul{}, {codes, weights("w", {11, 3}, {9, 200, 77}, 1)})}),
            "Q Concat DQ DQ MatMul");
}

TEST_F(HalveWideWeights, LeavesGroupsAndWeightsThatFit) {
  EXPECT_EQ(run({b.node("y", Conv{.groups = 5}, {codes, weights("a", {5, 1, 3, 3}, {60})}),
                 b.node("z", Conv{}, {codes, weights("b", {7, 5, 3, 3}, {128})})}),
            "Q DQ DQ Conv DQ Conv");
  EXPECT_THAT(remarks.all(), IsEmpty());
}

}  // namespace
}  // namespace qfuse::passes
