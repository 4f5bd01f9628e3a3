#include "graph/ops/products.h"

#include <cmath>
#include <numeric>

#include "core/error.h"
#include "graph/interpreter.h"
#include "graph/ops/rules.h"
#include "graph/permutation.h"

namespace qfuse::graph {

using namespace reference;

namespace {

/// Multiplies each matrix of `a` [..., M, K] with that of `b` [..., K, N].
Tensor multiply_batches(const Tensor& a, const Tensor& b, DType type) {
  const auto leading = [](const Tensor& x) {
    return Shape(x.shape().begin(), x.shape().end() - 2);
  };
  const Shape batch = broadcast_shapes(leading(a), leading(b)).value_or(Shape{});
  const std::int64_t count = element_count(batch);
  const auto matrices = [&](const Tensor& x) {
    Shape shape = batch;
    shape.insert(shape.end(), x.shape().end() - 2, x.shape().end());
    return broadcast(x, shape).reshaped({count, shape[batch.size()], shape.back()});
  };
  const auto matrix = [](const Tensor& stack, std::int64_t i) {
    return gather(stack, {i}, 0).reshaped({stack.shape()[1], stack.shape()[2]});
  };
  const Tensor left = matrices(a);
  const Tensor right = matrices(b);
  const Tensor zeros(type, {left.shape()[1], right.shape()[2]});
  std::vector<Tensor> products;
  products.reserve(count);
  for (std::int64_t i = 0; i < count; ++i)
    products.push_back(multiply({}, matrix(left, i), matrix(right, i), zeros));
  return concatenate(products, 0, {count * zeros.size()});
}

Tensor matrix_product(const Call& call, Tensor a, Tensor b, DType sums) {
  const std::int64_t features = a.shape().back();
  if (features == 0) return {call.type, call.shape};
  if (b.shape().size() == 1) b = b.reshaped({features, 1});
  if (a.shape().size() == 1 || b.shape().size() == 2)
    a = a.reshaped({a.size() / features, features});
  return multiply_batches(a, b, sums).reshaped(call.shape);
}

void expect_features(const Operands& in, std::int64_t found, std::int64_t expected) {
  if (found != expected)
    fail("{} has {} features, but the weights {} expect {}", shown(in[0]), found, shown(in[1]),
         expected);
}

}  // namespace

DType Conv::infer_type(const Operands& in) { return common_float_type(in); }

Shape Conv::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  const Shape& weights = in[1].shape;
  const Window resolved = resolve_window(*this, x, weights);
  if (groups < 1 || weights[0] % groups != 0)
    fail("group is {}; expected a divisor of its {} filters", groups, weights[0]);
  if (x[1] % groups != 0 || x[1] / groups != weights[1])
    fail("{} has {} channels, but the weights {} expect {} in each of {} group(s)", shown(in[0]),
         x[1], shown(in[1]), weights[1], groups);
  if (in.size() > 2) expect_shape(in[2], {weights[0]});
  return windowed(x[0], weights[0], resolved);
}

Tensor Conv::evaluate(const Call& call) const {
  const Tensor bias = call.in.size() > 2 ? call.floats(2) : Tensor(DType::f32, {call.shape[1]});
  return convolve(call.floats(0), call.floats(1), bias,
                  resolve_window(*this, call.in[0].shape, call.in[1].shape), call.shape);
}

DType ConvTranspose::infer_type(const Operands& in) { return common_float_type(in); }

Shape ConvTranspose::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  const Shape& weights = in[1].shape;
  const Window resolved = resolve_window(*this, x, weights);
  if (x[1] != weights[0])
    fail("{} has {} channels, but the weights {} expect {}", shown(in[0]), x[1], shown(in[1]),
         weights[0]);
  if (groups < 1 || groups > x[1] || x[1] % groups != 0)
    fail("group is {}; expected a divisor of its {} channels", groups, x[1]);
  Shape result{x[0], weights[1] * groups};
  if (in.size() > 2) expect_shape(in[2], {result[1]});
  for (const WindowAxis& axis : resolved) result.push_back(axis.input);
  return result;
}

Tensor ConvTranspose::evaluate(const Call& call) const {
  const Tensor bias = call.in.size() > 2 ? call.floats(2) : Tensor(DType::f32, {call.shape[1]});
  return convolve_transposed(call.floats(0), call.floats(1), bias,
                             resolve_window(*this, call.in[0].shape, call.in[1].shape), call.shape);
}

DType Gemm::infer_type(const Operands& in) { return common_float_type(in); }

Shape Gemm::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  expect_rank(in[0], 2);
  expect_rank(in[1], 2);
  const Shape& weights = in[1].shape;
  expect_features(in, x[transpose_a ? 0 : 1], weights[transpose_b ? 1 : 0]);
  Shape result{x[transpose_a ? 1 : 0], weights[transpose_b ? 0 : 1]};
  if (in.size() > 2 && broadcast_shapes(result, in[2].shape) != result)
    fail("{} does not broadcast to the result, {}", shown(in[2]), to_string(result));
  return result;
}

Tensor Gemm::evaluate(const Call& call) const {
  const Tensor addend =
      call.in.size() > 2 ? broadcast(call.floats(2), call.shape) : Tensor(DType::f32, call.shape);
  return multiply(*this, call.floats(0), call.floats(1), addend);
}

DType MatMul::infer_type(const Operands& in) { return common_float_type(in); }

Shape MatMul::infer_shape(const Operands& in) { return MatrixProduct::infer_shape(in); }

Tensor MatMul::evaluate(const Call& call) { return MatrixProduct::evaluate(call); }

DType MatrixProduct::infer_type(const Operands& in) { return common_float_type(in); }

Shape MatrixProduct::infer_shape(const Operands& in) {
  const Shape& x = in[0].shape;
  for (const Operand& side : in)
    if (side.shape.empty()) fail("{} has rank 0; expected at least 1", shown(side));
  const Shape a = x.size() > 1 ? x : Shape{1, x[0]};
  const Shape b = in[1].shape.size() > 1 ? in[1].shape : Shape{in[1].shape[0], 1};
  expect_features(in, a.back(), b.end()[-2]);
  std::optional<Shape> result =
      broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
  if (!result) fail("the leading axes of {} and {} do not broadcast", shown(in[0]), shown(in[1]));
  if (x.size() > 1) result->push_back(a.end()[-2]);
  if (in[1].shape.size() > 1) result->push_back(b.back());
  return *result;
}

Tensor MatrixProduct::evaluate(const Call& call) {
  return matrix_product(call, call.floats(0), call.floats(1), DType::f32);
}

DType Attention::infer_type(const Operands& in) const {
  for (const Operand& input : in) expect(input, kFloats);
  return type;
}

Shape Attention::infer_shape(const Operands& in) {
  Shape result = in[0].shape;
  for (const Operand& input : in) {
    expect_rank(input, result.size());
    for (std::size_t axis = 0; axis + 2 < result.size(); ++axis)
      result[axis] = std::max(result[axis], input.shape[axis]);
  }
  result.back() = in[2].shape.back();
  return result;
}

Tensor Attention::evaluate(const Call& call) const {
  const auto side = [&](std::size_t input) {
    return linear && linear->rectifies ? graph::evaluate(Relu{}, {call.floats(input)})
                                       : call.floats(input);
  };
  const Permutation axes = swapping_last_axes(call.shape.size());
  const Tensor columns = graph::evaluate(transpose_by(axes), {side(1)});
  Tensor scores = graph::evaluate(MatrixProduct{}, {side(0), columns});
  if (linear) {
    const std::int64_t keys = scores.shape().back();
    for (auto rest = scores.values<float>(); !rest.empty(); rest = rest.subspan(keys)) {
      const double sum = std::accumulate(rest.begin(), rest.begin() + keys, 0.0) + linear->epsilon;
      for (float& score : rest.first(keys)) score = static_cast<float>(score / sum);
    }
    return multiply_batches(scores, call.floats(2), DType::f32).reshaped(call.shape);
  }
  for (float& score : scores.values<float>()) score *= scale;
  if (call.in.size() > 3) scores = graph::evaluate(Add{}, {scores, call.floats(3)});
  Tensor weights = softmax({.axis = -1}, scores);
  for (float& weight : weights.values<float>())
    if (zeroes_nan_rows && std::isnan(weight)) weight = 0;
  return multiply_batches(weights, call.floats(2), DType::f32).reshaped(call.shape);
}

DType IntegerProduct::infer_type(const Operands& in) const {
  for (const std::size_t side : {0, 1})
    expect_if_given(in, side + 2, {expect(in[side], {DType::i8, DType::u8})});
  for (std::size_t i = 1; kind == IntegerProduct::Kind::conv && i < in.size(); i += 2)
    if (in[i].run_time)
      fail("'{}' depends on an input of the model; expected a constant", in[i].name);
  return DType::i32;
}

Shape IntegerProduct::infer_shape(const Operands& in) const {
  const Operands sides{in[0], in[1]};
  const Shape result = kind == IntegerProduct::Kind::conv
                           ? graph::infer_shape(conv, sides)
                           : graph::infer_shape(MatrixProduct{}, sides);
  for (const std::size_t side : {0, 1})
    if (is_given(in, side + 2) &&
        broadcast_shapes(in[side].shape, zero_point_shape(*this, in, side)) != in[side].shape)
      fail("the zero points {} do not fit {}", shown(in[side + 2]), shown(in[side]));
  return result;
}

Tensor IntegerProduct::evaluate(const Call& call) const {
  const auto centred = [&](std::size_t side) {
    if (!is_given(call.in, side + 2)) return call.floats(side);
    const Tensor zero_points =
        call.floats(side + 2).reshaped(zero_point_shape(*this, call.in, side));
    return combine_elements(Sub{}, call.floats(side), broadcast(zero_points, call.in[side].shape));
  };
  if (kind == IntegerProduct::Kind::matmul)
    return matrix_product(call, centred(0), centred(1), DType::f64);
  return convolve(centred(0), centred(1), Tensor(DType::f64, {call.shape[1]}),
                  resolve_window(conv, call.in[0].shape, call.in[1].shape), call.shape);
}

}  // namespace qfuse::graph
