#include "graph/interpreter.h"

#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "core/elements.h"
#include "support/errors.h"
#include "support/graph_builder.h"

namespace qfuse::graph {
namespace {

using namespace test;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;

Tensor floats(const Shape& shape, const std::vector<float>& values) {
  return tensor_of(DType::f32, shape, values);
}

std::vector<float> result(const Op& op, const std::vector<Tensor>& inputs) {
  return to_floats(evaluate(op, inputs));
}

/// Calls `visit` with every index of `shape`, in row-major order.
template <class Visit>
void for_each_index(const Shape& shape, Visit visit) {
  Shape index(shape.size());
  for (std::int64_t left = element_count(shape); left > 0; --left) {
    visit(index);
    for (std::size_t axis = shape.size(); axis-- > 0 && ++index[axis] == shape[axis];)
      index[axis] = 0;
  }
}

/// Zero outside the tensor.
double at(const Tensor& tensor, const Shape& index) {
  std::int64_t offset = 0;
  for (std::size_t axis = 0; axis < index.size(); ++axis) {
    if (index[axis] < 0 || index[axis] >= tensor.shape()[axis]) return 0;
    offset = offset * tensor.shape()[axis] + index[axis];
  }
  return tensor.values<float>()[offset];
}

void expect_definition_of_conv(const Conv& conv, const Shape& input, const Shape& weights,
                               const Shape& output) {
  const Tensor x = random_tensor(DType::f32, input, Seed{1});
  const Tensor w = random_tensor(DType::f32, weights, Seed{2});
  const Tensor bias = random_tensor(DType::f32, {weights[0]}, Seed{3});
  const Tensor y = evaluate(conv, {x, w, bias});
  ASSERT_EQ(y.shape(), output);
  const WindowAttributes& window = conv.window;
  for_each_index(output, [&](const Shape& out) {
    double sum = at(bias, {out[1]});
    Shape taps = weights;
    taps[0] = 1;
    for_each_index(taps, [&](Shape tap) {
      tap[0] = out[1];
      Shape in{out[0], out[1] / (weights[0] / conv.groups) * weights[1] + tap[1]};
      for (std::size_t i = 0; i + 2 < out.size(); ++i)
        in.push_back(out[i + 2] * window.strides[i] + tap[i + 2] * window.dilations[i] -
                     window.pads[i]);
      sum += at(x, in) * at(w, tap);
    });
    // Both sums are doubles, so only the last rounding can differ.
    ASSERT_FLOAT_EQ(at(y, out), sum);
  });
}

TEST(Interpreter, ConvolvesInOneToThreeDimensions) {
  expect_definition_of_conv({{.strides = {2}, .dilations = {3}, .pads = {4, 1}}, 3}, {2, 6, 601},
                            {3, 2, 3}, {2, 3, 300});
  expect_definition_of_conv({{.strides = {1, 2}, .dilations = {2, 1}, .pads = {0, 1, 2, 3}}, 1},
                            {2, 3, 7, 9}, {5, 3, 2, 3}, {2, 5, 7, 6});
  expect_definition_of_conv(
      {{.strides = {2, 1, 1}, .dilations = {1, 1, 2}, .pads = {1, 0, 1, 0, 1, 1}}, 2},
      {1, 4, 5, 4, 3}, {6, 2, 3, 1, 2}, {1, 6, 2, 5, 3});
}

TEST(Interpreter, SumsInMoreThanSinglePrecision) {
  EXPECT_THAT(result(MatMul{}, {floats({3}, {1e8F, 1, -1e8F}), floats({3, 1}, {1, 1, 1})}),
              ElementsAre(1));
}

TEST(Interpreter, GemmScalesTransposesAndBroadcasts) {
  const Tensor a = floats({2, 2}, {1, 2, 3, 4});
  const Tensor b = floats({3, 2}, {1, 0, 0, 1, 1, -1});
  EXPECT_THAT(result(Gemm{2, 10, true, true}, {a, b, floats({2, 1}, {1, 2})}),
              ElementsAre(12, 16, 6, 24, 28, 16));
  EXPECT_THAT(result(Gemm{}, {b, a}), ElementsAre(1, 2, 3, 4, -2, -2));
}

TEST(Interpreter, AddBroadcastsBothWays) {
  EXPECT_THAT(result(Add{}, {floats({2, 1}, {10, 20}), floats({3}, {1, 2, 3})}),
              ElementsAre(11, 12, 13, 21, 22, 23));
}

TEST(Interpreter, BatchNormTakesNegativeGammas) {
  EXPECT_THAT(
      result(BatchNorm{1}, {floats({1, 2, 2}, {3, 5, 1, 4}), floats({2}, {4, -3}),
                            floats({2}, {1, 2}), floats({2}, {1, -2}), floats({2}, {3, 8})}),
      ElementsAre(5, 9, -1, -4));
}

TEST(Interpreter, PoolsTreatPaddingAsOnnxSays) {
  const Tensor x = floats({1, 1, 4}, {-6, -12, -3, -9});
  const WindowAttributes window{.kernel = {3}, .strides = {2}, .pads = {1, 1}, .ceil_mode = true};
  EXPECT_THAT(result(MaxPool{window}, {x}), ElementsAre(-6, -3, -9));
  EXPECT_THAT(result(AveragePool{window, false}, {x}), ElementsAre(-9, -8, -9));
  // The last window has one element, one tap in the padding and one beyond it.
  EXPECT_THAT(result(AveragePool{window, true}, {x}), ElementsAre(-6, -8, -4.5));
  EXPECT_THAT(result(MaxPool{{.kernel = {2}, .dilations = {2}}}, {x}), ElementsAre(-3, -9));
  EXPECT_THAT(result(GlobalAveragePool{}, {x}), ElementsAre(-7.5));
  EXPECT_THAT(result(GlobalMaxPool{}, {x}), ElementsAre(-3));
}

TEST(Interpreter, QuantizeRoundsHalfToEvenAndSaturates) {
  const float infinity = std::numeric_limits<float>::infinity();
  const Tensor x = floats({8}, {1, 3, 5, -1, -3, 1000, -infinity, std::nanf("")});
  const Tensor two = floats({}, {2});
  EXPECT_THAT(result(Quantize{}, {x, two, tensor_of(DType::i8, {}, {1})}),
              ElementsAre(1, 3, 3, 1, -1, 127, -128, 0));
  EXPECT_THAT(result(Quantize{}, {x, two}), ElementsAre(0, 2, 2, 0, 0, 255, 0, 0));
  EXPECT_EQ(evaluate(Quantize{.output_type = DType::i8}, {x, two}).type(), DType::i8);
}

TEST(Interpreter, QuantizeDividesInsteadOfMultiplyingByAReciprocal) {
  // The quotient is exactly 3.5; the product with the rounded 1 / 82 is just below it.
  ASSERT_LT(287 * (1 / 82.0F), 3.5F);
  EXPECT_THAT(result(Quantize{}, {floats({1}, {287}), floats({}, {82})}), ElementsAre(4));
}

TEST(Interpreter, ScalesAlongAnAxis) {
  const Tensor scales = floats({2}, {0.5, 2});
  const Tensor points = tensor_of(DType::u8, {2}, {10, 20});
  const Tensor x = floats({2, 2, 2}, {1, 2, 4, 6, -1, -2, -4, -6});
  const Tensor codes = evaluate(Quantize{.axis = -2}, {x, scales, points});
  EXPECT_THAT(to_floats(codes), ElementsAre(12, 14, 22, 23, 8, 6, 18, 17));
  EXPECT_EQ(evaluate(Dequantize{.axis = 1}, {codes, scales, points}), x);
  EXPECT_THAT(result(Dequantize{.axis = 0}, {tensor_of(DType::i32, {2}, {100000, -7}), scales}),
              ElementsAre(50000, -14));
}

TEST(Interpreter, RoundsEachHalfResult) {
  const Tensor sum =
      evaluate(Add{}, {tensor_of(DType::f16, {2}, {2048, 2050}), tensor_of(DType::f16, {}, {1})});
  EXPECT_EQ(sum, tensor_of(DType::f16, {2}, {2048, 2052}));
  EXPECT_EQ(evaluate(Cast{DType::f16}, {floats({2}, {2049, 2051})}), sum);
}

TEST(Interpreter, DoesShapeArithmetic) {
  const Tensor matrix = tensor_of(DType::i64, {2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_THAT(result(ShapeOf{1, -1}, {Tensor(DType::f32, {2, 3, 5, 7})}), ElementsAre(3, 5));
  EXPECT_THAT(result(Gather{1}, {matrix, tensor_of(DType::i32, {2}, {-1, 0})}),
              ElementsAre(3, 1, 6, 4));
  EXPECT_THAT(result(Concat{-1}, {matrix, tensor_of(DType::i64, {2, 1}, {7, 8})}),
              ElementsAre(1, 2, 3, 7, 4, 5, 6, 8));
  EXPECT_THAT(message_of([&] {
                result(Gather{}, {matrix, tensor_of(DType::i64, {}, {2})});
              }),
              HasSubstr("index 2 lies outside axis 0"));
}

class InterpretGraph : public ::testing::Test {
 protected:
  GraphBuilder b{Seed{1}};
  ValueId x = b.input("x", DType::f32, {2});
  ValueId positive = b.relu("positive", x);
  Graph graph = b.finish_unbound({b.add("y", positive, positive)});
  Tensors inputs{{"x", floats({2}, {-1, 3})}};
};

TEST_F(InterpretGraph, KeepsTheValuesAskedFor) {
  EXPECT_EQ(interpret(graph, inputs), (Tensors{{"y", floats({2}, {0, 6})}}));
  const Tensors kept = interpret(graph, inputs, {"positive", "x", "positive"});
  EXPECT_THAT(kept, ElementsAre(Key("positive"), Key("x")));
  EXPECT_EQ(kept.at("positive"), floats({2}, {0, 3}));
}

TEST_F(InterpretGraph, StartsFromKnownValues) {
  EXPECT_EQ(interpret_from(graph, {{"positive", floats({2}, {-4, 5})}}, {"y"}).at("y"),
            floats({2}, {-8, 10}));
}

TEST_F(InterpretGraph, RefusesUnfitInputs) {
  const auto error = [&](const Tensors& given) {
    return message_of([&] { interpret(graph, given); });
  };
  EXPECT_EQ(error({}), "the input 'x' is missing");
  EXPECT_EQ(error({{"x", Tensor(DType::i8, {2})}}), "'x' is int8, but the model expects float32");
  EXPECT_THAT(error({{"x", Tensor(DType::f32, {3})}}), HasSubstr("3, but the model expects 2"));
  EXPECT_THAT(error({{"z", Tensor(DType::f32, {2})}}), HasSubstr("no input 'z'"));
}

}  // namespace
}  // namespace qfuse::graph
