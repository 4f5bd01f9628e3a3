#include "passes/pass_fixture.h"

namespace qfuse::passes {
namespace {

using ::testing::UnorderedElementsAre;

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

}  // namespace
}  // namespace qfuse::passes
