// Which nodes become which layers, and that the layers compute what the nodes do.

#include "core/elements.h"
#include "plan/harness.h"
#include "plan/memory/arena.h"

namespace qfuse::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::IsSupersetOf;

ValueId quantized_input(GraphBuilder& b, const Shape& shape, const CodeOptions& codes = {}) {
  return b.qdq("xq", b.input("x", DType::f32, shape), codes);
}

ValueId conv_bn(GraphBuilder& b, const std::string& name, ValueId x, std::int64_t filters,
                std::int64_t kernel, std::int64_t stride = 1) {
  const ConvOptions options{.filters = filters,
                            .kernel = {kernel, kernel},
                            .strides = {stride, stride},
                            .pads = Shape(4, kernel / 2),
                            .bias = false,
                            .quantize_weights = true};
  return b.batch_norm(name + "_bn", b.conv(name, b.qdq(name + "_in", x), options));
}

ValueId bottleneck(GraphBuilder& b, const std::string& name, ValueId x, std::int64_t width,
                   std::int64_t stride) {
  ValueId y = b.relu(name + "_relu1", conv_bn(b, name + "_reduce", x, width, 1));
  y = b.relu(name + "_relu2", conv_bn(b, name + "_middle", y, width, 3, stride));
  y = conv_bn(b, name + "_expand", y, 4 * width, 1);
  if (b.shape(x) != b.shape(y)) x = conv_bn(b, name + "_project", x, 4 * width, 1, stride);
  return b.relu(name + "_relu3", b.add(name + "_add", y, b.qdq(name + "_skip", x)));
}

/// ResNet-50's structure and dialect at a sixteenth of its width.
ValueId narrow_resnet50(GraphBuilder& b) {
  ValueId x = b.batched_input("x", DType::f32, {2, 3, 64, 64});
  x = b.relu("stem_relu", conv_bn(b, "stem", x, 4, 7, 2));
  x = b.max_pool("pool", x, {.kernel = {3, 3}, .strides = {2, 2}, .pads = {1, 1, 1, 1}});
  std::int64_t width = 4;
  for (const int blocks : {3, 4, 6, 3}) {
    for (int i = 0; i < blocks; ++i)
      x = bottleneck(b, "b" + std::to_string(width) + "_" + std::to_string(i), x, width,
                     i == 0 && width > 4 ? 2 : 1);
    width *= 2;
  }
  x = b.node("gap", graph::GlobalAveragePool{}, {b.qdq("gap_in", x)});
  x = b.qdq("fc_in", b.node("flatten", graph::Flatten{}, {x}), {.scale = 0.0291F});
  return b.gemm("fc", x, {.filters = 10, .quantize_weights = true});
}

TEST(Fusion, ConvolutionBatchNormReluAndQuantizeAreOneShortEpilogue) {
  GraphBuilder b(Seed{1});
  const ValueId y =
      b.batch_norm("bn", b.conv("conv", quantized_input(b, {2, 5, 9, 11}), int8_3x3(7)));
  const Lowered lowered = lower(b, {b.quantize("q", b.relu("relu", y), {.scale = 0.0213F})});

  ASSERT_EQ(kinds_of(lowered.plan), "pointwise convolution");
  EXPECT_EQ(steps_of(lowered.plan.layers[0]), "Source Divide Round");
  const plan::Layer& layer = lowered.plan.layers[1];
  EXPECT_EQ(steps_of(layer), "Source Affine Activate Round");
  EXPECT_EQ(layer.name, "conv");
  EXPECT_THAT(layer.nodes(), IsSupersetOf({"xq_dq", "conv", "bn", "relu", "q"}));
  EXPECT_EQ(convolution_of(layer).operand_type, DType::i8);
  EXPECT_THAT(lowered.remarks.all(), IsEmpty());
  EXPECT_TRUE(is_right(lowered));
}

TEST(Fusion, BatchNormLeavesTheWeightCodesAlone) {
  GraphBuilder b(Seed{2});
  const ValueId y = b.conv("conv", quantized_input(b, {1, 5, 4, 4}), int8_3x3(9));
  const Lowered plain = lower(b, {y});
  const Lowered normalized = lower(b, {b.batch_norm("bn", y)});

  const plan::Layer& layer = normalized.plan.layers.back();
  EXPECT_EQ(convolution_of(layer).weights, convolution_of(plain.plan.layers.back()).weights);
  EXPECT_THAT(std::get<plan::Affine>(layer.stages.front().epilogue.steps[1]).scale,
              Contains(testing::Lt(0)));
  EXPECT_TRUE(is_right(normalized));
}

TEST(Fusion, AResidualWithAZeroPointCostsOneLoadAndOneSum) {
  GraphBuilder b(Seed{3});
  const ValueId x = quantized_input(b, {2, 7, 9, 5}, {0.031F, 114, DType::u8});
  const ValueId sum = b.add("add", x, b.conv("conv", x, int8_3x3(7)));
  const Lowered lowered = lower(b, {b.quantize("q", b.relu("relu", sum), {0.0171F, 3, DType::u8})});

  ASSERT_EQ(kinds_of(lowered.plan), "pointwise convolution");
  const plan::Layer& layer = lowered.plan.layers[1];
  EXPECT_EQ(steps_of(layer), "Source Affine Load ScaledSum Activate Round");
  EXPECT_EQ(layer.name, "conv + add");
  EXPECT_EQ(layer.operands().at(0).type, DType::u8);
  EXPECT_EQ(convolution_of(layer).input_zero_point, 114);
  EXPECT_TRUE(is_right(lowered));
}

TEST(Fusion, AProjectionBlockAddsInItsLastConvolutionEvenOnOnePixel) {
  GraphBuilder b(Seed{4});
  const Lowered lowered =
      lower(b, {bottleneck(b, "b", b.input("x", DType::f32, {1, 19, 2, 2}), 6, 2)});

  ASSERT_EQ(lowered.plan.layers.size(), 5U);
  EXPECT_EQ(lowered.plan.layers.back().name, "b_expand + b_add");
  EXPECT_EQ(lowered.plan.layers.back().operands().at(0).type, DType::i8);
  EXPECT_TRUE(is_right(lowered));
}

TEST(Fusion, DifferentConsumersGetOutputsOfOneLayer) {
  GraphBuilder b(Seed{5});
  const ValueId y = b.relu("relu", b.conv("conv", quantized_input(b, {2, 5, 7, 9}), int8_3x3(6)));
  const ValueId fine = b.conv("fine", b.qdq("fine_in", y, {.scale = 0.011F}), int8_3x3(3));
  const ValueId coarse = b.conv("coarse", b.qdq("coarse_in", y, {.scale = 0.07F}), int8_3x3(3));
  const ValueId floats = b.conv("floats", y, {.filters = 3, .kernel = {1, 1}});
  const Lowered lowered = lower(b, {fine, coarse, floats, y});

  ASSERT_EQ(kinds_of(lowered.plan), "pointwise convolution convolution convolution convolution");
  std::vector<DType> types;
  for (const plan::View& output : lowered.plan.layers[1].outputs()) types.push_back(output.type);
  EXPECT_THAT(types, ElementsAre(DType::i8, DType::i8, DType::f32, DType::f32));
  EXPECT_THAT(lowered.remarks.text(),
              HasSubstr("'floats' runs in floating point: its input 'relu' is not quantized"));
  EXPECT_TRUE(is_right(lowered));
}

TEST(Fusion, InnerQuantizationsKeepTheirRounding) {
  // 0.062 is twice 0.031, which puts half of all sums on a tie.
  for (const float scale : {0.0473F, 0.062F}) {
    GraphBuilder b(Seed{6});
    const ValueId x = quantized_input(b, {2, 6, 17, 13}, {0.031F, 120, DType::u8});
    const ValueId y = b.qdq("inner", b.conv("conv", x, int8_3x3(6)), {0.031F, 131, DType::u8});
    const Lowered lowered = lower(b, {b.qdq("y", b.add("add", y, x), {scale, 99, DType::u8})});

    EXPECT_EQ(kinds_of(lowered.plan), "pointwise convolution");
    EXPECT_EQ(steps_of(lowered.plan.layers[1]).find("Divide") != std::string::npos,
              scale == 0.062F);
    EXPECT_TRUE(is_right(lowered));
  }
}

TEST(Fusion, CodesThatLandOnTiesAreRoundedAsTheGraphDoes) {
  GraphBuilder b(Seed{16});
  const ValueId x = quantized_input(b, {2, 6, 17, 13}, {.scale = 0.0173F});
  const ValueId after_relu = b.add("after_relu", b.relu("relu", b.conv("a", x, int8_3x3(6))), x);
  const ValueId inner = b.qdq("inner", b.conv("b", x, int8_3x3(6)), {.scale = 0.0173F});
  const ValueId shared = b.add("shared", inner, x);
  const Lowered lowered = lower(b, {b.quantize("y", after_relu, {.scale = 0.0346F}), shared,
                                    b.quantize("z", shared, {.scale = 0.0346F})});
  EXPECT_EQ(kinds_of(lowered.plan), "pointwise convolution convolution");
  EXPECT_TRUE(is_right(lowered));
}

TEST(Fusion, PointwiseLayersEqualTheGraphBitForBit) {
  for (const float scale : {0.037F, 0.074F, 0.0519F}) {
    GraphBuilder b(Seed{7});
    const ValueId left = b.qdq("left", b.input("a", DType::f32, {2, 3, 15, 17}));
    const ValueId right = b.qdq("right", b.input("b", DType::f32, {2, 3, 15, 17}));
    const ValueId y = b.relu("relu", b.add("add", left, right));
    const Lowered lowered = lower(b, {b.qdq("y", y, {.scale = scale}), b.quantize("z", y)});

    EXPECT_EQ(kinds_of(lowered.plan), "pointwise pointwise");
    const graph::Tensors inputs = inputs_for(lowered.plan);
    EXPECT_EQ(run_on_cpu(lowered.plan, inputs), graph::interpret(lowered.imported, inputs));
  }
}

TEST(Fusion, AnAveragePoolWorksOnCodes) {
  GraphBuilder b(Seed{8});
  const CodeOptions codes{0.029F, 77, DType::u8};
  const ValueId x = b.dequantize("dq", b.input("x", DType::u8, {3, 5, 12, 10}), codes);
  const ValueId global = b.node("global", graph::GlobalAveragePool{}, {x});
  const graph::AveragePool pool{{.kernel = {2, 2}, .pads = {1, 0, 0, 1}}, true};
  const Lowered lowered = lower(b, {b.quantize("y", b.node("flat", graph::Flatten{}, {global})),
                                    b.quantize("z", b.node("local", pool, {x}), codes)});

  ASSERT_EQ(kinds_of(lowered.plan), "average_pool average_pool");
  for (const plan::Layer& layer : lowered.plan.layers) EXPECT_EQ(layer.input().type, DType::u8);
  EXPECT_TRUE(is_right(lowered));
  // A quarter of all means of four codes are ties, and the graph's rounding errors break some.
  EXPECT_GT(check_on_cpu(lowered).layers[1].outputs.at(0).ties, 0);
}

TEST(Fusion, ResNet50IsOneLayerPerConvolutionAndPool) {
  GraphBuilder b(Seed{9});
  const Lowered lowered = lower(b, {narrow_resnet50(b)});
  const plan::Plan& plan = lowered.plan;

  EXPECT_EQ(plan.layers.size(), 57U);
  EXPECT_THAT(lowered.remarks.all(), IsEmpty());
  std::vector<std::string> covered;
  for (const plan::Layer& layer : plan.layers) {
    covered.insert(covered.end(), layer.head().nodes.begin(), layer.head().nodes.end());
    if (&layer != &plan.layers.front()) {
      EXPECT_EQ(layer.input().type, DType::i8) << layer.name;
    }
  }
  for (const graph::NodeId node : lowered.imported.nodes())
    EXPECT_THAT(covered, Contains(lowered.imported.node(node).name));

  const plan::MemoryPlan memory = plan::plan_memory(plan, plan.batch);
  EXPECT_LE(memory.arena_bytes, memory.peak_live_bytes * 5 / 4);
  EXPECT_TRUE(plan.batch_is_dynamic);
  EXPECT_TRUE(is_right(lowered));
}

TEST(Fusion, EachFusionCanBeDisabled) {
  for (const std::string_view name : {plan::fusion::kBatchNorm, plan::fusion::kAdd,
                                      plan::fusion::kActivation, plan::fusion::kQuantize}) {
    GraphBuilder b(Seed{10});
    const ValueId x = quantized_input(b, {1, 5, 6, 7});
    const ValueId sum = b.add("add", b.batch_norm("bn", b.conv("conv", x, int8_3x3(5))), x);
    const Lowered lowered =
        lower(b, {b.quantize("q", b.relu("relu", sum))}, {.disabled = {std::string(name)}});

    EXPECT_EQ(kinds_of(lowered.plan), "pointwise convolution pointwise") << name;
    EXPECT_THAT(lowered.remarks.text(), HasSubstr(std::string(name) + " is disabled"));
    EXPECT_TRUE(is_right(lowered));
  }
}

TEST(Fusion, Fp16StoresHalvesButPortsKeepTheirType) {
  GraphBuilder b(Seed{11});
  const ValueId x = b.input("x", DType::f32, {2, 5, 9, 7});
  const ValueId y = b.relu("relu", b.conv("first", x, {.filters = 6, .kernel = {3, 3}}));
  const ValueId z = b.add("add", b.conv("second", y, {.filters = 6, .kernel = {1, 1}}), y);
  const Lowered lowered = lower(b, {z}, {.fp16 = true});

  ASSERT_EQ(kinds_of(lowered.plan), "pointwise convolution convolution");
  const plan::Layer& last = lowered.plan.layers.back();
  EXPECT_EQ(convolution_of(last).weights.type(), DType::f16);
  EXPECT_EQ(last.operands().at(0).type, DType::f16);
  EXPECT_EQ(last.outputs().at(0).type, DType::f32);
  EXPECT_THAT(lowered.remarks.all(), IsEmpty());
  EXPECT_TRUE(is_right(lowered));
}

TEST(Fusion, Tf32IsAllowedOnlyIfTheOptionsSaySo) {
  GraphBuilder b(Seed{12});
  const Lowered strict = lower(b, {b.gemm("y", b.input("x", DType::f32, {2, 5}), {.filters = 3})});
  graph::Remarks remarks;
  const plan::Plan relaxed = plan::lower(strict.optimized, strict.imported, {}, remarks);
  EXPECT_FALSE(convolution_of(strict.plan.layers.back()).allow_tf32);
  EXPECT_TRUE(convolution_of(relaxed.layers.back()).allow_tf32);
}

TEST(Fusion, ConvolutionsOfEveryRankAreOneInt8Layer) {
  const std::vector<std::pair<Shape, ConvOptions>> cases{
      {{2, 6, 31}, {.filters = 4, .kernel = {7}, .dilations = {3}, .pads = {9, 2}}},
      {{1, 6, 9, 8}, {.filters = 9, .kernel = {3, 2}, .strides = {2, 1}, .groups = 3}},
      {{1, 3, 6, 7, 5}, {.filters = 16, .kernel = {3, 3, 3}, .pads = {1, 1, 1, 1, 1, 1}}}};
  for (auto [shape, options] : cases) {
    GraphBuilder b(Seed{13});
    options.quantize_weights = true;
    const Lowered lowered = lower(b, {b.conv("y", quantized_input(b, shape), options)});
    ASSERT_EQ(kinds_of(lowered.plan), "pointwise convolution");
    EXPECT_EQ(convolution_of(lowered.plan.layers[1]).operand_type, DType::i8);
    EXPECT_TRUE(is_right(lowered));
  }
}

/// A 3x3 convolution of 4 channels into 3, on weights that are stored as codes.
Lowered with_weights(const Tensor& codes, const Tensor& scales, const Tensor& zero_points,
                     std::int64_t axis) {
  GraphBuilder b(Seed{14});
  const ValueId x = quantized_input(b, {2, 4, 7, 6}, {0.02F, 114, DType::u8});
  const ValueId weights = b.node("w", graph::Dequantize{axis},
                                 {b.constant(codes), b.constant(scales), b.constant(zero_points)});
  const ValueId bias = b.node("bias", graph::Dequantize{0},
                              {b.constant(tensor_of(DType::i32, {3}, {70000, -513, 12})),
                               b.constant(tensor_of(DType::f32, {3}, {1e-5F, 3e-4F, 2e-2F}))});
  return lower(b, {b.node("y", graph::Conv{{.pads = {1, 1, 1, 1}}}, {x, weights, bias})},
               {.disabled = {"halve_wide_weights"}});
}

TEST(Weights, ZeroPointsAreFoldedInWhereTheyFit) {
  const Tensor scale = tensor_of(DType::f32, {}, {0.003F});
  const Tensor codes = random_tensor(DType::u8, {3, 4, 3, 3}, Seed{1}, 0, 255);
  for (const float zero_point : {128.0F, 0.0F, 200.0F}) {
    const Lowered lowered = with_weights(codes, scale, tensor_of(DType::u8, {}, {zero_point}), 0);
    const plan::Convolution& conv = convolution_of(lowered.plan.layers.back());
    EXPECT_EQ(conv.weights.type(), zero_point == 128 ? DType::i8 : DType::u8);
    EXPECT_EQ(conv.weight_zero_points.size(), zero_point == 200 ? 3U : 0U);
    EXPECT_TRUE(is_right(lowered));
  }
}

TEST(Weights, AFilterWithAZeroOrTinyScaleIsItsBias) {
  Tensor codes = random_tensor(DType::i8, {3, 4, 3, 3}, Seed{2}, -127, 127);
  std::ranges::fill(codes.values<std::int8_t>().first(72), 0);
  const Lowered lowered = with_weights(codes, tensor_of(DType::f32, {3}, {0, 1e-40F, 0.004F}),
                                       Tensor(DType::i8, {3}), 0);
  EXPECT_EQ(convolution_of(lowered.plan.layers.back()).operand_type, DType::u8);
  EXPECT_FLOAT_EQ(to_floats(run_on_cpu(lowered.plan, inputs_for(lowered.plan)).at("y"))[0], 0.7F);
  EXPECT_TRUE(is_right(lowered));
}

TEST(Weights, ScalesAlongTheChannelsFallToFloatWithARemedy) {
  const Lowered lowered = with_weights(random_tensor(DType::i8, {3, 4, 3, 3}, Seed{3}, -127, 127),
                                       tensor_of(DType::f32, {4}, {0.001F, 0.002F, 0.003F, 0.005F}),
                                       Tensor(DType::i8, {4}), 1);
  EXPECT_EQ(convolution_of(lowered.plan.layers.back()).operand_type, DType::f32);
  ASSERT_EQ(lowered.remarks.all().size(), 1U);
  EXPECT_THAT(lowered.remarks.all()[0].reason, HasSubstr("scales along axis 1"));
  EXPECT_THAT(lowered.remarks.all()[0].remedy, HasSubstr("along axis 0"));
  EXPECT_TRUE(is_right(lowered));
}

TEST(Weights, ASumThatCouldOverflowInt32RunsInFloat) {
  for (const float code : {127.0F, 3.0F}) {
    GraphBuilder b(Seed{15});
    constexpr std::int64_t kLength = 70000;
    const ValueId x =
        b.dequantize("dq", b.input("x", DType::u8, {1, kLength}), {.type = DType::u8});
    const Tensor codes = tensor_of(DType::i8, {kLength, 1}, std::vector<float>(kLength, code));
    const ValueId weights = b.dequantize("w", b.constant(codes));
    const Lowered lowered = lower(b, {b.node("y", graph::MatMul{}, {x, weights})});

    const bool overflows = code * 255 * kLength > 0x1p31;
    EXPECT_EQ(convolution_of(lowered.plan.layers.back()).operand_type,
              overflows ? DType::f32 : DType::u8);
    EXPECT_EQ(lowered.remarks.text().find("overflow INT32") != std::string::npos, overflows);
  }
}

ValueId channels_first(GraphBuilder& b, const std::string& name, ValueId x) {
  return b.node(name, graph::Transpose{{0, 3, 1, 2}}, {x});
}

ValueId channels_last(GraphBuilder& b, const std::string& name, ValueId x) {
  return b.node(name, graph::Transpose{{0, 2, 3, 1}}, {x});
}

ValueId channels_last_conv(GraphBuilder& b, const std::string& name, ValueId x,
                           std::int64_t filters) {
  return channels_last(b, name + "_out",
                       b.conv(name, channels_first(b, name + "_in", x), int8_3x3(filters)));
}

TEST(ChannelsLast, AQuantizedGraphGetsTheLayersOfItsChannelsFirstTwinAndEachIsJudged) {
  GraphBuilder b(Seed{30});
  ValueId y = b.qdq("x", b.batched_input("x", DType::f32, {1, 6, 7, 5}));
  y = b.relu("relu", b.add("bias", channels_last_conv(b, "a", y, 5), b.random(DType::f32, {5})));
  y = b.qdq("middle", y, {.scale = 0.0213F});
  const Lowered lowered = lower(b, {b.add("y", channels_last_conv(b, "b", y, 5), y)});

  ASSERT_EQ(kinds_of(lowered.plan), "pointwise convolution convolution");
  EXPECT_EQ(steps_of(lowered.plan.layers[1]), "Source Affine Activate Round");
  EXPECT_TRUE(lowered.plan.layers[2].first_output().has_pixel_pitch());
  EXPECT_THAT(lowered.remarks.all(), IsEmpty());
  EXPECT_TRUE(is_right(lowered));
  EXPECT_TRUE(is_right(lowered, 3));
  for (const check::LayerCheck& layer : check_on_cpu(lowered).layers)
    EXPECT_EQ(layer.outputs.size(), 1U);
}

TEST(ChannelsLast, AConvolutionReadsTheInputInPlaceIfItsPixelsAreAligned) {
  for (const std::int64_t channels : {8, 7}) {
    GraphBuilder b(Seed{31});
    const ValueId x = b.batched_input("x", DType::f32, {1, 6, 7, channels});
    const Lowered lowered = lower(b, {b.add("y", channels_last_conv(b, "a", x, channels), x)});
    EXPECT_EQ(kinds_of(lowered.plan), channels == 8 ? "convolution" : "pointwise convolution");
    EXPECT_THAT(lowered.plan.layers.front().nodes(), Contains("a_in"));
    EXPECT_TRUE(is_right(lowered, 3));
  }
}

TEST(ChannelsLast, CheckSeesAnOutputThatIsStoredInTheWrongOrder) {
  GraphBuilder b(Seed{32});
  Lowered lowered =
      lower(b, {channels_last_conv(b, "a", b.input("x", DType::f32, {1, 6, 6, 4}), 3)});
  plan::Spatial& stride = lowered.plan.layers.back().stages[0].outputs[0].stride.spatial;
  std::swap(stride[1], stride[2]);
  EXPECT_THAT(check_on_cpu(lowered).layers.back().outputs.front().fault, HasSubstr("wrong order"));
}

TEST(ChannelsLast, AFlattenBeforeAGemmCostsNoLayer) {
  GraphBuilder b(Seed{33});
  ValueId y = b.conv("conv", quantized_input(b, {2, 5, 4, 3}), int8_3x3(4));
  y = b.qdq("flat", b.node("flat", graph::Flatten{}, {channels_last(b, "last", y)}));
  const Lowered lowered = lower(b, {b.gemm("y", y, {.filters = 3, .quantize_weights = true})});
  ASSERT_EQ(kinds_of(lowered.plan), "pointwise convolution gemm");
  EXPECT_THAT(lowered.plan.layers[1].nodes(), Contains("last"));
  EXPECT_EQ(check_on_cpu(lowered).layers[1].outputs.size(), 1U);
  EXPECT_TRUE(is_right(lowered));
}

TEST(ChannelsLast, ASumWithItsOwnTransposeTakesACopy) {
  GraphBuilder b(Seed{34});
  const ValueId y = b.conv("conv", quantized_input(b, {2, 5, 4, 4}), int8_3x3(4));
  const Lowered lowered = lower(b, {b.add("y", y, channels_last(b, "last", y))});
  EXPECT_EQ(kinds_of(lowered.plan), "pointwise convolution pointwise");
  EXPECT_THAT(lowered.remarks.text(), HasSubstr("Transpose 'last' is not fused into 'conv'"));
  EXPECT_TRUE(is_right(lowered));
}

/// An activation between a quantized convolution and a Quantize.
class Activations : public testing::Test {
 protected:
  ValueId apply(graph::Op op, std::vector<ValueId> inputs) {
    return b.node("n" + std::to_string(nodes++), std::move(op), std::move(inputs));
  }
  ValueId number(float value) { return b.constant(tensor_of(DType::f32, {}, {value})); }
  ValueId times(ValueId left, ValueId right) { return apply(graph::Mul{}, {left, right}); }
  ValueId plus(ValueId left, ValueId right) { return apply(graph::Add{}, {left, right}); }
  ValueId relu6(ValueId value) { return apply(graph::Clip{}, {value, number(0), number(6)}); }
  ValueId erf_plus_one(float slope) {
    return plus(apply(graph::Erf{}, {times(x, number(slope))}), number(1));
  }

  /// The steps between the convolution's Affine and the last Round.
  std::string steps(ValueId y, const CodeOptions& codes = {.scale = 0.0213F}) {
    const Lowered lowered = lower(b, {b.quantize("q" + std::to_string(nodes++), y, codes)});
    EXPECT_EQ(kinds_of(lowered.plan), "pointwise convolution");
    EXPECT_TRUE(is_right(lowered));
    const std::string all = steps_of(lowered.plan.layers.back());
    EXPECT_THAT(all, testing::MatchesRegex("Source Affine .*Round"));
    const std::size_t begin = std::string_view("Source Affine ").size();
    return all.substr(begin, std::max(all.rfind(' '), begin) - begin);
  }

  GraphBuilder b{Seed{35}};
  int nodes = 0;
  ValueId x =
      times(b.batch_norm("bn", b.conv("conv", quantized_input(b, {2, 5, 9, 11}), int8_3x3(7))),
            number(3));
};

TEST_F(Activations, EachOperatorTakesItsFewestSteps) {
  EXPECT_EQ(steps(apply(graph::LeakyRelu{}, {x})), "Leak");
  EXPECT_EQ(steps(apply(graph::PRelu{}, {x, b.random(DType::f32, {7, 1, 1})})), "Leak");
  EXPECT_EQ(steps(apply(graph::HardSigmoid{}, {x}), {.scale = 1.0F / 127}), "Activate");
  EXPECT_EQ(steps(apply(graph::HardSwish{}, {x})), "Affine Activate Multiply");
  for (const graph::Op& op :
       std::vector<graph::Op>{graph::Sigmoid{}, graph::Tanh{}, graph::Gelu{},
                              graph::Gelu{graph::Gelu::Approximation::tanh}, graph::Mish{}})
    EXPECT_EQ(steps(apply(op, {x})), "Curve") << signature(op).name;
}

TEST_F(Activations, ASwishTakesItsGainAndTheZeroPointInOneStep) {
  const ValueId y = apply(graph::Swish{}, {x});
  EXPECT_EQ(steps(y), "Curve Affine");
  const Lowered lowered = lower(b, {b.quantize("shifted", y, {0.0213F, 13, DType::u8})});
  const plan::Layer& layer = lowered.plan.layers.back();
  EXPECT_EQ(steps_of(layer), "Source Affine Curve Affine Round");
  EXPECT_EQ(std::get<plan::Round>(layer.head().epilogue.steps.back()).zero_point, 0);
  EXPECT_TRUE(is_right(lowered));
}

TEST_F(Activations, AClipKeepsOnlyTheBoundsThatSaturationDoesNotEnforce) {
  const ValueId y = relu6(x);
  EXPECT_EQ(steps(y, {.scale = 6.0F / 127}), "Activate");
  EXPECT_EQ(steps(y, {.scale = 6.0F / 126.4F}), "Clamp Activate");
  EXPECT_EQ(steps(y, {.scale = 6.0F / 255, .type = DType::u8}), "");
  EXPECT_EQ(steps(y, {.scale = 6.0F / 255, .zero_point = -128}), "");
  EXPECT_EQ(steps(y, {.scale = 6.0F / 255, .zero_point = 1, .type = DType::u8}), "Activate");
}

TEST_F(Activations, SpelledOutTheyTakeTheStepsOfTheirOperator) {
  EXPECT_EQ(steps(times(x, apply(graph::Sigmoid{}, {x}))), "Curve Affine");
  EXPECT_EQ(steps(times(apply(graph::Sigmoid{}, {times(number(1.702F), x)}), x)), "Curve Affine");
  EXPECT_EQ(steps(times(x, apply(graph::Tanh{}, {apply(graph::Softplus{}, {x})}))), "Curve");
  EXPECT_EQ(steps(times(times(x, erf_plus_one(0.70710678F)), number(0.5F))), "Curve");
  const ValueId cubic = plus(x, times(number(0.044715F), apply(graph::Pow{}, {x, number(3)})));
  const ValueId gate = plus(number(1), apply(graph::Tanh{}, {times(number(0.7978846F), cubic)}));
  EXPECT_EQ(steps(times(times(number(0.5F), x), gate)), "Curve");

  const std::string hard_swish = "Affine Activate Multiply";
  EXPECT_EQ(steps(times(x, apply(graph::HardSigmoid{1.0F / 6}, {x}))), hard_swish);
  EXPECT_EQ(steps(apply(graph::Div{}, {times(x, relu6(plus(x, number(3)))), number(6)})),
            hard_swish);

  const ValueId mirrored = apply(graph::Relu{}, {times(x, number(-1))});
  EXPECT_EQ(
      steps(plus(apply(graph::Relu{}, {x}), times(mirrored, b.random(DType::f32, {7, 1, 1})))),
      "Leak");
}

TEST_F(Activations, NearMissesStillFuseNodeByNode) {
  EXPECT_THAT(steps(times(x, erf_plus_one(0.707F))), HasSubstr("Multiply"));
  EXPECT_THAT(steps(times(x, apply(graph::Sigmoid{}, {plus(x, number(0.1F))}))),
              HasSubstr("Multiply"));
  EXPECT_THAT(steps(times(x, b.qdq("gate", apply(graph::Sigmoid{}, {x}), {.scale = 0.008F}))),
              HasSubstr("Round"));
  EXPECT_THAT(steps(times(x, relu6(plus(x, number(2))))), HasSubstr("Clamp"));
  const ValueId shared = apply(graph::Sigmoid{}, {x});
  EXPECT_THAT(steps(plus(times(x, shared), shared)), HasSubstr("Multiply"));
}

}  // namespace
}  // namespace qfuse::test
