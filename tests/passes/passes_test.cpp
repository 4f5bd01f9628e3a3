#include <gmock/gmock.h>

#include <set>

#include "core/elements.h"
#include "core/format.h"
#include "graph/bind.h"
#include "passes/pipeline.h"
#include "passes/quantize_weights.h"
#include "support/errors.h"
#include "support/graph_builder.h"

namespace qfuse::passes {
namespace {

using namespace graph;
using namespace test;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Pointwise;
using ::testing::UnorderedElementsAre;

const WindowAttributes kPool{.kernel = {3, 3}, .strides = {2, 2}, .pads = {1, 1, 1, 1}};

class PassTest : public ::testing::Test {
 protected:
  /// Optimizes, checks that every surviving name holds the value that it held before, and returns
  /// the operators, with Q and DQ abbreviated.
  std::string run(const std::vector<ValueId>& outputs,
                  const std::vector<std::string>& disabled = {}) {
    const Graph before = b.finish(outputs);
    after = before;
    optimize(after, disabled, remarks);

    std::vector<std::string> survivors;
    for (std::size_t i = 0; i < before.value_limit(); ++i) {
      const std::string& name = before.name(static_cast<ValueId>(i));
      if (after.find_value(name)) survivors.push_back(name);
    }
    const Tensors inputs = random_inputs(before, Seed{8});
    EXPECT_TRUE(interpret(after, inputs) == interpret(before, inputs));
    EXPECT_TRUE(interpret(after, inputs, survivors) == interpret(before, inputs, survivors));

    std::string ops;
    for (const NodeId node : after.nodes()) {
      const Op& op = after.node(node).op;
      ops += ops.empty() ? "" : " ";
      ops += is<Quantize>(op) ? "Q" : is<Dequantize>(op) ? "DQ" : signature(op).name;
    }
    return ops;
  }

  /// The same, with one optional pass alone.
  std::string run_only(std::string_view pass, const std::vector<ValueId>& outputs) {
    std::vector<std::string> others;
    for (const std::string_view name : pass_names())
      if (name != pass) others.emplace_back(name);
    return run(outputs, others);
  }

  const Node& producer(ValueId value) const { return after.node(*after.producer(value)); }

  GraphBuilder b{Seed{7}};
  ValueId x = b.batched_input("x", DType::f32, {2, 5, 9, 11});
  Graph after;
  Remarks remarks;
};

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

class Transposes : public PassTest {
 protected:
  ValueId last(const std::string& name, ValueId value) {
    return b.node(name, Transpose{{0, 2, 3, 1}}, {value});
  }
  ValueId first(const std::string& name, ValueId value) {
    return b.node(name, Transpose{{0, 3, 1, 2}}, {value});
  }
  ValueId conv(const std::string& name, ValueId value) {
    return b.conv(name, value, {.filters = 5, .kernel = {1, 1}});
  }
  ValueId channels_last_conv(const std::string& name, ValueId value) {
    return last(name + "_out", conv(name, first(name + "_in", value)));
  }

  ValueId image = b.batched_input("image", DType::f32, {2, 9, 11, 5});
};

TEST_F(Transposes, MergeIntoOneOrNone) {
  const ValueId twice = b.relu("twice", last("b", last("a", x)));
  const ValueId undone = b.relu("undone", first("d", last("c", x)));
  EXPECT_EQ(run_only("merge_transposes", {twice}), "Transpose Relu Relu");
  EXPECT_THAT(producer(undone).absorbed, UnorderedElementsAre("c", "d"));
}

TEST_F(Transposes, ThatMoveOnlyOnesAreReshapes) {
  EXPECT_EQ(run({last("y", b.node("mean", GlobalAveragePool{}, {x}))}),
            "GlobalAveragePool Reshape");
}

TEST_F(Transposes, StayForTheirOtherReaders) {
  const ValueId between = last("between", x);
  EXPECT_EQ(run({conv("y", first("back", between)), between}), "Transpose Conv");
}

TEST_F(Transposes, CancelAcrossBiasesActivationsResidualsAndScalesPerChannel) {
  const ValueId skip =
      b.relu("relu", b.add("bias", channels_last_conv("a", image), b.random(DType::f32, {5})));
  const ValueId scales = b.random(DType::f32, {5}, 0.01F, 0.02F);
  const ValueId codes = b.node("q", Quantize{-1}, {skip, scales});
  const ValueId branch = channels_last_conv("b", b.node("dq", Dequantize{3}, {codes, scales}));
  const ValueId y =
      b.node("y", PRelu{}, {b.add("sum", branch, skip), b.random(DType::f32, {11, 5})});
  EXPECT_EQ(run({y}), "Transpose Conv Add Relu Q DQ Conv Add PRelu Transpose");
}

TEST_F(Transposes, CancelAroundPoolsAndBatchNorm) {
  ValueId y = b.qdq("a_out", channels_last_conv("a", image));
  y = b.relu("relu", last("norm_out", b.batch_norm("norm", first("norm_in", y))));
  y = last("pool_out", b.max_pool("pool", first("pool_in", y), kPool));
  EXPECT_EQ(run({channels_last_conv("b", b.qdq("pooled", y))}),
            "Transpose Conv Q DQ BatchNormalization Relu Q MaxPool DQ Conv Transpose");
}

TEST_F(Transposes, AreNotMovedWhereThatWouldAddOne) {
  const ValueId relu = b.relu("relu", conv("a", x));
  EXPECT_EQ(run({conv("b", relu), last("y", relu)}), "Conv Relu Conv Transpose");
}

TEST_F(Transposes, ThatStayMoveCodes) {
  const ValueId flat = b.node("flat", Flatten{}, {last("between", conv("a", x))});
  EXPECT_EQ(run({b.gemm("y", b.qdq("flat", flat), {.filters = 3})}),
            "Conv Q Transpose Flatten DQ Gemm");
}

TEST_F(Transposes, AtTheModelsEndsAreNotCrossedByQdq) {
  const ValueId y = last("y", b.qdq("out", conv("a", b.qdq("in", first("in", image)))));
  EXPECT_EQ(run({y}), "Transpose Q DQ Conv Q DQ Transpose");
}

TEST_F(Transposes, ServeOnlyTheMeansOfChannelsLastImages) {
  const ValueId y = b.node("y", ReduceMean{}, {channels_last_conv("a", image), b.integers({2, 1})});
  EXPECT_EQ(run({y, b.node("z", ReduceMean{}, {x, b.integers({2, 3})})}),
            "Transpose Conv ReduceMean ReduceMean Reshape");
}

class Pipeline : public PassTest {
 protected:
  /// A stem, a residual block and a classifier, with one Q/DQ pair for each reader.
  ValueId small_resnet() {
    const ConvOptions conv{
        .filters = 6, .kernel = {3, 3}, .pads = {1, 1, 1, 1}, .quantize_weights = true};
    const ValueId stem = b.batch_norm("norm", b.conv("stem", b.qdq("x", x), conv));
    const ValueId pool = b.max_pool("pool", b.relu("relu", stem), kPool);
    const ValueId branch = b.conv("branch", b.qdq("main", pool), conv);
    const ValueId sum = b.add("sum", branch, b.qdq("skip", pool));
    const ValueId mean = b.node("mean", GlobalAveragePool{}, {b.qdq("sum", sum)});
    const ValueId features = b.qdq("flat", b.node("flat", Flatten{}, {mean}), {.scale = 0.02F});
    return b.gemm("y", features, {.filters = 3, .quantize_weights = true});
  }
};

TEST_F(Pipeline, PutsEachQuantizeAfterALayerThatCanFuseIt) {
  EXPECT_EQ(run({small_resnet()}),
            "Q DQ DQ Conv BatchNormalization Relu Q MaxPool DQ DQ Conv Add Q DQ "
            "GlobalAveragePool Q Flatten DQ DQ Gemm");
  EXPECT_THAT(remarks.all(), IsEmpty());
}

TEST_F(Pipeline, AccountsForEveryNodeWhicheverPassIsDisabled) {
  const ValueId y = small_resnet();
  const auto covered = [](const Graph& graph) {
    std::set<std::string> names;
    for (const NodeId node : graph.nodes()) {
      names.insert(graph.node(node).name);
      names.insert(graph.node(node).absorbed.begin(), graph.node(node).absorbed.end());
    }
    return names;
  };
  for (const std::string_view pass : pass_names()) {
    SCOPED_TRACE(pass);
    run({y}, {std::string(pass)});
    EXPECT_EQ(covered(after), covered(b.finish({y})));
  }
}

TEST_F(Pipeline, ListsThePassesForAnUnknownName) {
  EXPECT_THAT(message_of([&] { run({x}, {"fold_parameters"}); }),
              HasSubstr("no pass 'fold_parameters' to disable; the passes are: remove_identities, "
                        "merge_casts, flatten_patches, rearrange_weight_codes, "));
}

TEST_F(Pipeline, TakesAVeryDeepGraph) {
  ValueId value = b.node("flat", Flatten{}, {x});
  for (int i = 0; i < 20000; ++i) value = b.node(formatted("n{}", i), Flatten{}, {value});
  after = b.finish({b.quantize("y", value)});
  optimize(after, {}, remarks);
  EXPECT_EQ(after.node(after.nodes().front()).name, "y");
}

}  // namespace
}  // namespace qfuse::passes
