// Graphs whose shapes or ports stand in the way of fusion must still build, and be right.

#include "graph/permutation.h"
#include "plan/harness.h"

namespace qfuse::test {
namespace {

using testing::HasSubstr;

ValueId reshape(GraphBuilder& b, const std::string& name, ValueId x, const Shape& shape) {
  return b.node(name, graph::Reshape{}, {x, b.integers(shape)});
}

ValueId small_conv(GraphBuilder& b, const std::string& name, ValueId x, std::int64_t filters) {
  return b.conv(name, x, {.filters = filters, .kernel = {1, 1}});
}

TEST(Broadcast, AddsAnyTwoShapes) {
  const std::vector<std::pair<Shape, Shape>> cases{{{2, 3, 4, 5}, {3, 1, 1}},
                                                   {{2, 3, 4, 5}, {5}},
                                                   {{2, 1, 4, 1}, {1, 3, 1, 5}},
                                                   {{}, {7}},
                                                   {{}, {}},
                                                   {{3, 2}, {4, 1, 1}},
                                                   {{2, 3, 2, 3, 2, 3}, {3, 2, 1, 2, 3}},
                                                   {{2, 1, 2, 1, 2, 1, 3}, {1, 3, 1, 3, 1, 3, 1}}};
  for (const auto& [left, right] : cases) {
    SCOPED_TRACE(to_string(left) + " + " + to_string(right));
    GraphBuilder b(Seed{1});
    const ValueId x = b.input("x", DType::f32, left);
    const ValueId y = b.input("y", DType::f32, right);
    const Lowered lowered =
        lower(b, {b.add("inputs", x, y), b.add("computed", b.relu("relu", x), b.qdq("codes", y)),
                  b.add("constant", b.random(DType::f32, left), y),
                  b.add("other_constant", x, b.random(DType::f32, right))});
    EXPECT_TRUE(is_right(lowered));
  }
}

TEST(Broadcast, AConstantPerChannelIsABiasAndAnyOtherAnOperand) {
  GraphBuilder b(Seed{2});
  const ValueId y = small_conv(b, "conv", b.input("x", DType::f32, {2, 3, 4, 5}), 6);
  const ValueId biased = b.add("bias", y, b.random(DType::f32, {6, 1, 1}));
  const Lowered lowered = lower(b, {b.add("rows", b.random(DType::f32, {4, 1}), biased)});

  ASSERT_EQ(kinds_of(lowered.plan), "pointwise convolution");
  EXPECT_EQ(steps_of(lowered.plan.layers[1]), "Source Affine Load ScaledSum");
  EXPECT_TRUE(is_right(lowered));
}

TEST(Broadcast, TheSmallerSideIsComputedFirstIfItCanBe) {
  GraphBuilder b(Seed{3});
  const ValueId x = b.input("x", DType::f32, {2, 3, 4, 5});
  const ValueId y = small_conv(b, "conv", x, 3);
  const Lowered apart = lower(b, {b.add("a", y, b.node("of_x", graph::GlobalMaxPool{}, {x}))});
  EXPECT_EQ(kinds_of(apart.plan), "max_pool pointwise convolution");
  EXPECT_TRUE(is_right(apart));

  const Lowered after = lower(b, {b.add("b", y, b.node("of_y", graph::GlobalMaxPool{}, {y}))});
  EXPECT_EQ(kinds_of(after.plan), "pointwise convolution max_pool pointwise");
  EXPECT_THAT(after.remarks.text(), HasSubstr("broadcasts that layer's 2x3x1x1 result to 2x3x4x5"));
  EXPECT_TRUE(is_right(after));
}

TEST(PerAxis, QuantizesActivationsAlongAnyAxisWithTheirOwnZeroPoints) {
  for (const std::int64_t axis : {0, 1, 2, -1}) {
    GraphBuilder b(Seed{4});
    const ValueId x = small_conv(b, "conv", b.input("x", DType::f32, {3, 2, 3, 3}), 3);
    const ValueId scales = b.constant(tensor_of(DType::f32, {3}, {0.011F, 0.03F, 0.0047F}));
    const ValueId zeros = b.constant(tensor_of(DType::i8, {3}, {-7, 0, 100}));
    const ValueId codes = b.node("q", graph::Quantize{axis}, {b.relu("relu", x), scales, zeros});
    const ValueId reals = b.node("dq", graph::Dequantize{axis}, {codes, scales, zeros});
    const Lowered lowered = lower(b, {codes, b.conv("y", reals, int8_3x3(2))});

    EXPECT_EQ(lowered.plan.layers[1].last_output().type == DType::i8, axis == 1);
    EXPECT_THAT(lowered.remarks.text(), HasSubstr("'dq' has more than one scale"));
    EXPECT_TRUE(is_right(lowered)) << axis;
  }
}

TEST(PerAxis, TiesGoToEvenBeforeTheZeroPointIsAdded) {
  GraphBuilder b(Seed{5});
  const ValueId y =
      b.node("y", graph::Quantize{1},
             {b.input("x", DType::f32, {4, 2}), b.constant(tensor_of(DType::f32, {2}, {1, 1})),
              b.constant(tensor_of(DType::u8, {2}, {3, 4}))});
  const Tensor x = tensor_of(DType::f32, {4, 2}, {0.5, 0.5, 1.5, -2.5, 1e30F, -1e30F, 252.4F, -9});
  EXPECT_EQ(run_on_cpu(lower(b, {y}).plan, {{"x", x}}).at("y"),
            tensor_of(DType::u8, {4, 2}, {3, 4, 5, 2, 255, 0, 255, 0}));
}

TEST(Quantize, TakesNegativeAndExtremeScales) {
  for (const float scale : {-0.03F, 1e-39F, 1e30F}) {
    GraphBuilder b(Seed{6});
    const ValueId x = small_conv(b, "conv", b.input("x", DType::f32, {1, 3, 5, 7}), 4);
    EXPECT_TRUE(is_right(lower(b, {b.quantize("y", b.relu("relu", x), {.scale = scale})})))
        << scale;
  }
}

TEST(Reshape, IsFreeWhereTheChannelsStay) {
  GraphBuilder b(Seed{7});
  const ValueId x = small_conv(b, "first", b.input("x", DType::f32, {2, 3, 4, 6}), 5);
  const ValueId pooled =
      b.node("pool", graph::GlobalAveragePool{},
             {small_conv(b, "second", reshape(b, "turned", x, {2, 5, 8, 3}), 5)});
  const ValueId y = b.gemm("fc", b.node("flat", graph::Flatten{}, {pooled}), {.filters = 7});
  const Lowered lowered = lower(b, {small_conv(b, "last", reshape(b, "r", y, {2, 7, 1, 1}), 2)});

  EXPECT_EQ(kinds_of(lowered.plan), "pointwise convolution convolution average_pool gemm gemm");
  EXPECT_TRUE(is_right(lowered));
}

TEST(Reshape, ThatMixesChannelsAndPixelsGoesThroughChannelsFirst) {
  GraphBuilder b(Seed{8});
  const ValueId x = small_conv(b, "conv", b.input("x", DType::f32, {2, 3, 4, 3}), 5);
  const ValueId flat = b.relu("relu", b.node("flat", graph::Flatten{}, {x}));
  const ValueId regrouped = reshape(b, "regrouped", x, {4, 3, 10});
  const Lowered lowered =
      lower(b, {b.gemm("fc", flat, {.filters = 7}), flat, b.batch_norm("bn", regrouped),
                b.add("add", regrouped, b.random(DType::f32, {3, 1}))});
  EXPECT_TRUE(is_right(lowered));
}

TEST(Gemm, TakesEveryAttributeAndAddend) {
  for (const Shape& addend : std::vector<Shape>{{}, {4}, {1, 4}, {3, 1}, {3, 4}})
    for (const bool transpose_a : {false, true})
      for (const bool transpose_b : {false, true}) {
        GraphBuilder b(Seed{9});
        const ValueId x = b.input("x", DType::f32, transpose_a ? Shape{5, 3} : Shape{3, 5});
        const ValueId weights = b.random(DType::f32, transpose_b ? Shape{4, 5} : Shape{5, 4});
        const ValueId c = b.random(DType::f32, addend);
        const graph::Gemm gemm{-0.7F, 1.3F, transpose_a, transpose_b};
        const ValueId codes =
            b.node("codes", gemm, {b.qdq("xq", x), b.qdq("wq", weights, {.scale = 0.01F}), c});
        EXPECT_TRUE(is_right(lower(b, {b.node("floats", gemm, {x, weights, c}), codes})));
      }
}

TEST(Transpose, TakesAnyRankAndPermutation) {
  for (const Shape& shape : std::vector<Shape>{{3, 2}, {1, 4, 3, 2}, {2, 3, 2, 2, 3, 2}}) {
    graph::Permutation axes = graph::identity(shape.size());
    for (int count = 0; std::ranges::next_permutation(axes).found; ++count) {
      if (shape.size() > 4 && count % 23 != 0) continue;
      GraphBuilder b(Seed{10});
      const ValueId x = b.batched_input("x", DType::f32, shape);
      const auto transposed = [&](const std::string& name, ValueId value) {
        return b.node(name, graph::transpose_by(axes), {value});
      };
      const ValueId computed = transposed("computed", b.relu("relu", x));
      const Lowered lowered = lower(b, {transposed("direct", x), computed});
      const graph::Tensors inputs = inputs_for(lowered.plan);
      EXPECT_TRUE(run_on_cpu(lowered.plan, inputs) == graph::interpret(lowered.imported, inputs))
          << testing::PrintToString(axes);
      EXPECT_TRUE(is_right(lowered, lowered.plan.batch_is_dynamic ? 3 : 0));
    }
  }
}

TEST(MatMul, TakesAnyRank) {
  for (const Shape& shape : std::vector<Shape>{{5}, {3, 5}, {2, 3, 5}, {2, 1, 3, 2, 2, 5}}) {
    GraphBuilder b(Seed{10});
    const ValueId x = b.relu("relu", b.input("x", DType::f32, shape));
    const ValueId y = b.node("y", graph::MatMul{}, {x, b.random(DType::f32, {5, 4})});
    const Lowered lowered = lower(b, {b.add("bias", y, b.random(DType::f32, {4}))});
    EXPECT_EQ(steps_of(lowered.plan.layers.back()), "Source Affine");
    EXPECT_TRUE(is_right(lowered));
  }
}

TEST(Ports, OutputsMayBeInputsConstantsOrRepeated) {
  GraphBuilder b(Seed{11});
  const ValueId x = b.input("x", DType::f32, {2, 3, 4});
  b.input("unused", DType::u8, {2});
  const ValueId y = b.relu("y", x);
  const Lowered lowered = lower(
      b, {x, y, y, b.node("same", graph::Identity{}, {y}), reshape(b, "flat", x, {24}),
          b.relu("folded", b.random(DType::f32, {5})), b.node("shape", graph::ShapeOf{}, {x})});

  const graph::Tensors inputs = inputs_for(lowered.plan);
  EXPECT_EQ(run_on_cpu(lowered.plan, inputs), graph::interpret(lowered.imported, inputs));
  EXPECT_TRUE(check_on_cpu(lowered).passed());
}

TEST(Ports, MayHoldCodesOrHalves) {
  GraphBuilder b(Seed{12});
  const ValueId codes = b.input("codes", DType::u8, {2, 3, 6, 5});
  const ValueId y = b.conv("y", b.dequantize("dq", codes, {.type = DType::u8}), int8_3x3(4));
  const ValueId halves = small_conv(b, "half_conv", b.input("halves", DType::f16, {2, 3, 6, 5}), 4);
  const ValueId sum = b.add("sum", b.node("widen", graph::Cast{DType::f32}, {halves}), y);
  EXPECT_TRUE(is_right(lower(b, {b.quantize("q", y), b.node("h", graph::Cast{DType::f16}, {sum}),
                                 b.max_pool("pool", codes, {.kernel = {2, 2}})})));
}

TEST(Chains, LongOnesAreCutIntoLayersOfBoundedSize) {
  GraphBuilder b(Seed{13});
  ValueId chain = b.input("x", DType::f32, {2, 3});
  ValueId sum = chain;
  for (int i = 0; i < 100; ++i) chain = b.batch_norm("bn" + std::to_string(i), chain);
  for (int i = 0; i < 10; ++i)
    sum = b.add("sum" + std::to_string(i), sum, b.input("x" + std::to_string(i), DType::f32, {3}));
  const Lowered lowered = lower(b, {chain, sum});

  EXPECT_EQ(lowered.plan.layers.size(), 4U + 3U);
  EXPECT_TRUE(is_right(lowered));
}

TEST(Batch, APlanRunsOtherSizesWithBroadcastsAndConstants) {
  for (const std::int64_t batch : {1, 2}) {
    GraphBuilder b(Seed{15});
    const ValueId x = b.batched_input("x", DType::f32, {batch, 3, 4, 5});
    ValueId y = b.add("constant", small_conv(b, "conv", x, 3), b.random(DType::f32, {1, 3, 4, 5}));
    y = b.add("broadcast", y, b.node("mean", graph::GlobalAveragePool{}, {x}));
    const Lowered lowered =
        lower(b, {b.gemm("fc", reshape(b, "flat", y, {-1, 60}), {.filters = 2})});

    ASSERT_TRUE(lowered.plan.batch_is_dynamic);
    for (const std::int64_t other : {1, 2, 5}) EXPECT_TRUE(is_right(lowered, other));
  }
}

TEST(Batch, IsFixedWhereAnotherSizeWouldBeWrong) {
  using Body = ValueId (*)(GraphBuilder&, ValueId);
  const std::vector<Body> bodies{
      [](GraphBuilder& b, ValueId x) {
        return reshape(b, "fixed", x, {b.shape(x)[0], -1});
      },
      [](GraphBuilder& b, ValueId x) {
        return reshape(b, "one_row", x, {1, -1});
      },
      [](GraphBuilder& b, ValueId x) { return b.node("squeezed", graph::Squeeze{}, {x}); },
      [](GraphBuilder& b, ValueId x) {
        return b.add("rows", x, b.random(DType::f32, {2, 1}));
      },
      [](GraphBuilder& b, ValueId x) {
        return b.add("outer", x, reshape(b, "r", x, {-1, 1, 3}));
      },
      [](GraphBuilder& b, ValueId) {
        return b.relu("constant", b.random(DType::f32, {2, 3}));
      },
      [](GraphBuilder& b, ValueId x) {
        const ValueId shape = b.node("shape", graph::ShapeOf{0, 1}, {x});
        return b.add("by_batch", x,
                     b.node("entry", graph::Gather{}, {b.random(DType::f32, {9}), shape}));
      }};
  for (const std::int64_t batch : {1, 2})
    for (const Body body : bodies) {
      GraphBuilder b(Seed{16});
      const ValueId x = b.relu("relu", b.batched_input("x", DType::f32, {batch, 3}));
      const Lowered lowered = lower(b, {body(b, x)});
      EXPECT_FALSE(lowered.plan.batch_is_dynamic) << lowered.plan.outputs[0].name << batch;
      EXPECT_TRUE(is_right(lowered));
    }

  GraphBuilder b(Seed{17});
  EXPECT_FALSE(lower(b, {b.relu("y", b.input("x", DType::f32, {2, 3}))}).plan.batch_is_dynamic);
}

}  // namespace
}  // namespace qfuse::test
