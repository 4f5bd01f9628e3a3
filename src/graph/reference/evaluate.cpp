#include <algorithm>
#include <numeric>

#include "core/elements.h"
#include "core/error.h"
#include "graph/reference/reference.h"

namespace qfuse::graph::reference {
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

/// Results are converted to the node's type afterwards.
struct Evaluator {
  const Operands& in;
  DType type;
  const Shape& shape;

  Tensor operator()(const Flatten&) const { return tensor(0).reshaped(shape); }
  Tensor operator()(const Reshape&) const { return tensor(0).reshaped(shape); }
  Tensor operator()(const Squeeze&) const { return tensor(0).reshaped(shape); }
  Tensor operator()(const Unsqueeze&) const { return tensor(0).reshaped(shape); }
  Tensor operator()(const Identity&) const { return tensor(0); }
  Tensor operator()(const Cast&) const { return tensor(0); }
  Tensor operator()(const GlobalMaxPool&) const { return pool_globally(Reduction::max); }
  Tensor operator()(const GlobalAveragePool&) const { return pool_globally(Reduction::mean); }

  Tensor operator()(const Math& op) const { return map_numbers(op, tensor(0)); }
  Tensor operator()(const Softmax& op) const { return softmax(op, tensor(0)); }
  Tensor operator()(const ReduceMean&) const { return (*this)(Reduce{Reduce::Kind::mean}); }
  Tensor operator()(const MatMul&) const { return (*this)(MatrixProduct{}); }
  Tensor operator()(const Where&) const { return select(spread(0), spread(1), spread(2)); }
  Tensor operator()(const Expand&) const { return spread(0); }
  Tensor operator()(const Tile&) const { return tile(tensor(0), shape); }
  Tensor operator()(const Slice& op) const { return slice(tensor(0), slice_of(op, in)); }
  Tensor operator()(const Split& op) const { return slice(tensor(0), slice_of(op, in)); }
  Tensor operator()(const Resize& op) const { return resize(op, tensor(0), resize_of(op, in)); }

  Tensor operator()(const Combine& op) const {
    return combine_numbers(op, spread(0), spread(1), type);
  }

  Tensor operator()(const Reduce& op) const {
    return reduce(op.kind, tensor(0), reduced_axes(op, in), shape);
  }

  Tensor operator()(const ArgExtreme& op) const {
    return find_extreme(op, tensor(0)).reshaped(shape);
  }

  Tensor operator()(const TopK& op) const {
    return top(op, tensor(0), shape[resolve_axis(op.axis, shape.size())]);
  }

  Tensor operator()(const Pad& op) const {
    return pad(tensor(0), op.mode, pads_of(in), is_given(in, 2) ? tensor(2) : Tensor(type, {}));
  }

  Tensor operator()(const MoveBlocks& op) const {
    const BlockMoves moves = moves_of(op, in[0].shape);
    return transpose(tensor(0).reshaped(moves.parts), moves.permutation).reshaped(shape);
  }

  Tensor operator()(const Range&) const {
    if (type == DType::i64) {
      std::vector<std::int64_t> integers(shape[0], integers_of(tensor(2)).front());
      integers.front() = integers_of(tensor(0)).front();
      std::inclusive_scan(integers.begin(), integers.end(), integers.begin(),
                          std::plus<std::uint64_t>{});
      return from_integers(type, shape, integers);
    }
    std::vector<double> values(shape[0]);
    const double start = number(0);
    const double step = number(2);
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = start + static_cast<double>(i) * step;
    return from_doubles(type, shape, values);
  }

  Tensor operator()(const Normalize& op) const {
    const auto parameter = [&](std::size_t input) {
      if (op.kind == Normalize::Kind::layer) return spread(input);
      Shape channels(shape.size(), 1);
      channels[1] = shape[1];
      return broadcast(tensor(input).reshaped(channels), shape);
    };
    const Tensor standard = standardize(tensor(0), normalized_run(op, shape), op.epsilon);
    const Tensor scaled = combine_numbers(Mul{}, standard, parameter(1), DType::f64);
    return in.size() > 2 ? combine_numbers(Add{}, scaled, parameter(2), type) : scaled;
  }

  Tensor operator()(const Conv& conv) const {
    const Tensor bias = in.size() > 2 ? floats(2) : Tensor(DType::f32, {shape[1]});
    return convolve(floats(0), floats(1), bias, resolve_window(conv, in[0].shape, in[1].shape),
                    shape);
  }

  Tensor operator()(const ConvTranspose& conv) const {
    const Tensor bias = in.size() > 2 ? floats(2) : Tensor(DType::f32, {shape[1]});
    return convolve_transposed(floats(0), floats(1), bias,
                               resolve_window(conv, in[0].shape, in[1].shape), shape);
  }

  Tensor operator()(const Gemm& gemm) const {
    const Tensor addend = in.size() > 2 ? broadcast(floats(2), shape) : Tensor(DType::f32, shape);
    return multiply(gemm, floats(0), floats(1), addend);
  }

  Tensor operator()(const MatrixProduct&) const {
    return matrix_product(floats(0), floats(1), DType::f32);
  }

  Tensor operator()(const IntegerProduct& op) const {
    const auto centred = [&](std::size_t side) {
      if (!is_given(in, side + 2)) return floats(side);
      const Tensor zero_points = floats(side + 2).reshaped(zero_point_shape(op, in, side));
      return combine_elements(Sub{}, floats(side), broadcast(zero_points, in[side].shape));
    };
    if (op.kind == IntegerProduct::Kind::matmul)
      return matrix_product(centred(0), centred(1), DType::f64);
    return convolve(centred(0), centred(1), Tensor(DType::f64, {shape[1]}),
                    resolve_window(op.conv, in[0].shape, in[1].shape), shape);
  }

  Tensor operator()(const BatchNorm& norm) const {
    return normalize(floats(0), {floats(1), floats(2), floats(3), floats(4)}, norm.epsilon);
  }

  Tensor operator()(const Clip& op) const {
    if (is_half_or_single(type)) return operator()<Clip>(op);
    Tensor x = tensor(0);
    for (std::size_t i = 1; i < in.size(); ++i)
      x = combine_numbers(Combine{i == 1 ? Combine::Kind::max : Combine::Kind::min}, x,
                          broadcast(tensor(i).reshaped({}), shape), type);
    return x;
  }

  Tensor operator()(const Unary auto& op) const {
    std::vector<double> parameters;
    for (std::size_t i = 1; i < in.size(); ++i) parameters.push_back(number(i));
    return map_elements(op, floats(0), parameters);
  }

  Tensor operator()(const Binary auto& op) const {
    if (!is_half_or_single(type)) return combine_numbers(op, spread(0), spread(1), type);
    return combine_elements(op, broadcast(floats(0), shape), broadcast(floats(1), shape));
  }

  Tensor operator()(const Transpose& op) const {
    return transpose(tensor(0), permutation_of(op, shape.size()));
  }

  Tensor operator()(const MaxPool& op) const {
    return pool(floats(0), resolve_window(op.window, in[0].shape), Reduction::max, shape);
  }

  Tensor operator()(const MaxPoolIndices& op) const {
    return locate_maxima(floats(0), resolve_window(op.window, in[0].shape), op.column_major, shape);
  }

  Tensor operator()(const AveragePool& op) const {
    return pool(floats(0), resolve_window(op.window, in[0].shape),
                op.count_padding ? Reduction::mean_with_padding : Reduction::mean, shape);
  }

  Tensor operator()(const Quantize& op) const {
    Scaling parameters = scaling(op.axis);
    parameters.precision = op.precision;
    if (is_float8(type)) return quantize_to_float8(floats(0), parameters, type, op);
    return quantize(floats(0), parameters, type);
  }

  Tensor operator()(const Dequantize& op) const { return dequantize(tensor(0), scaling(op.axis)); }

  Tensor operator()(const ShapeOf& op) const {
    return from_integers(type, shape, selected_extents(op, in[0].shape));
  }

  Tensor operator()(const Gather& op) const {
    return gather(tensor(0), integers_of(tensor(1)), resolve_axis(op.axis, in[0].shape.size()))
        .reshaped(shape);
  }

  Tensor operator()(const Concat& op) const {
    std::vector<Tensor> parts;
    for (std::size_t i = 0; i < in.size(); ++i) parts.push_back(tensor(i));
    return concatenate(parts, resolve_axis(op.axis, shape.size()), shape);
  }

  const Tensor& tensor(std::size_t input) const {
    const std::optional<Tensor>& elements = in[input].constant;
    if (!elements) bug("an operator is evaluated on unknown elements");
    return *elements;
  }

  Tensor floats(std::size_t input) const { return converted(tensor(input), DType::f32); }

  Tensor spread(std::size_t input) const { return broadcast(tensor(input), shape); }

  double number(std::size_t input) const {
    return read_element(tensor(input).bytes().data(), in[input].type, 0);
  }

  Tensor matrix_product(Tensor a, Tensor b, DType sums) const {
    const std::int64_t features = a.shape().back();
    if (features == 0) return {type, shape};
    if (b.shape().size() == 1) b = b.reshaped({features, 1});
    if (a.shape().size() == 1 || b.shape().size() == 2)
      a = a.reshaped({a.size() / features, features});
    return multiply_batches(a, b, sums).reshaped(shape);
  }

  Tensor pool_globally(Reduction reduction) const {
    return pool(floats(0), global_window(in[0].shape), reduction, shape);
  }

  Scaling scaling(std::int64_t axis) const {
    Scaling result{floats(1), std::vector<std::int64_t>(tensor(1).size()), axis};
    for (std::int64_t i = 0; in.size() > 2 && i < tensor(2).size(); ++i)
      result.zero_points[i] =
          static_cast<std::int64_t>(read_element(tensor(2).bytes().data(), in[2].type, i));
    return result;
  }
};

}  // namespace

Tensor evaluate(const Op& op, const Operands& inputs) {
  const DType type = infer_type(op, inputs);
  const Shape shape = infer_shape(op, inputs);
  if (element_count(shape) == 0) return {type, shape};
  return converted(std::visit(Evaluator{inputs, type, shape}, op), type);
}

}  // namespace qfuse::graph::reference
