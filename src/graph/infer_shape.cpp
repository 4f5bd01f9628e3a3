#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "core/elements.h"
#include "core/error.h"
#include "core/limits.h"
#include "graph/infer.h"
#include "graph/movement.h"
#include "graph/window.h"

namespace qfuse::graph {
namespace {

/// "'x' (8x3)".
std::string shown(const Value& value) {
  return formatted("'{}' ({})", value.name, to_string(value.shape));
}

void expect_rank(const Value& value, std::size_t rank) {
  if (value.shape.size() != rank)
    fail("{} has rank {}; expected {}", shown(value), value.shape.size(), rank);
}

void expect_shape(const Value& value, const Shape& shape) {
  if (value.shape != shape)
    fail("'{}' has shape {}; expected {}", value.name, to_string(value.shape), to_string(shape));
}

void expect_one_element(const Value& value) {
  if (element_count(value.shape) != 1)
    fail("'{}' has shape {}; expected a scalar", value.name, to_string(value.shape));
}

/// Without its `axes`, or with 1 for each.
Shape reduced(const Shape& shape, const std::vector<bool>& axes, bool keep_dims) {
  Shape result;
  for (std::size_t i = 0; i < shape.size(); ++i)
    if (keep_dims || !axes[i]) result.push_back(axes[i] ? 1 : shape[i]);
  return result;
}

template <class Axis>
Shape outputs_of(const std::vector<Axis>& axes) {
  Shape result;
  for (const Axis& axis : axes) result.push_back(std::invoke(&Axis::output, axis));
  return result;
}

Shape windowed(std::int64_t batch, std::int64_t channels, const Window& window) {
  Shape shape{batch, channels};
  for (const WindowAxis& axis : window) shape.push_back(axis.output);
  return shape;
}

struct ShapeRules {
  const Operands& in;
  const Shape& x = in[0].shape;

  Shape operator()(const Identity&) const { return x; }
  Shape operator()(const Cast&) const { return x; }
  Shape operator()(const Math&) const { return x; }
  Shape operator()(const Binary auto&) const { return common_shape(); }
  Shape operator()(const Combine&) const { return common_shape(); }
  Shape operator()(const Where&) const { return common_shape(); }
  Shape operator()(const MatMul&) const { return (*this)(MatrixProduct{}); }
  Shape operator()(const Slice& op) const { return outputs_of(slice_of(op, in)); }
  Shape operator()(const Split& op) const { return outputs_of(slice_of(op, in)); }
  Shape operator()(const Resize& op) const { return outputs_of(resize_of(op, in)); }
  Shape operator()(const MoveBlocks& op) const { return moves_of(op, x).result; }
  Shape operator()(const MaxPool& pool) const { return pooled(resolve_window(pool.window, x)); }
  Shape operator()(const MaxPoolIndices& pool) const { return (*this)(MaxPool{pool.window}); }
  Shape operator()(const AveragePool& pool) const { return pooled(resolve_window(pool.window, x)); }
  Shape operator()(const GlobalAveragePool&) const { return pooled(global_window(x)); }
  Shape operator()(const GlobalMaxPool&) const { return pooled(global_window(x)); }
  Shape operator()(const Quantize& op) const { return scaled_along(op.axis); }
  Shape operator()(const Dequantize& op) const { return scaled_along(op.axis); }
  Shape operator()(const ShapeOf& op) const { return {std::ssize(selected_extents(op, x))}; }

  Shape operator()(const Conv& conv) const {
    const Shape& weights = in[1].shape;
    const Window window = resolve_window(conv, x, weights);
    if (conv.groups < 1 || weights[0] % conv.groups != 0)
      fail("group is {}; expected a divisor of its {} filters", conv.groups, weights[0]);
    if (x[1] % conv.groups != 0 || x[1] / conv.groups != weights[1])
      fail("{} has {} channels, but the weights {} expect {} in each of {} group(s)", shown(in[0]),
           x[1], shown(in[1]), weights[1], conv.groups);
    if (in.size() > 2) expect_shape(in[2], {weights[0]});
    return windowed(x[0], weights[0], window);
  }

  Shape operator()(const ConvTranspose& conv) const {
    const Shape& weights = in[1].shape;
    const Window window = resolve_window(conv, x, weights);
    if (x[1] != weights[0])
      fail("{} has {} channels, but the weights {} expect {}", shown(in[0]), x[1], shown(in[1]),
           weights[0]);
    if (conv.groups < 1 || conv.groups > x[1] || x[1] % conv.groups != 0)
      fail("group is {}; expected a divisor of its {} channels", conv.groups, x[1]);
    Shape result{x[0], weights[1] * conv.groups};
    if (in.size() > 2) expect_shape(in[2], {result[1]});
    for (const WindowAxis& axis : window) result.push_back(axis.input);
    return result;
  }

  Shape operator()(const Gemm& gemm) const {
    expect_rank(in[0], 2);
    expect_rank(in[1], 2);
    const Shape& weights = in[1].shape;
    expect_features(x[gemm.transpose_a ? 0 : 1], weights[gemm.transpose_b ? 1 : 0]);
    Shape result{x[gemm.transpose_a ? 1 : 0], weights[gemm.transpose_b ? 0 : 1]};
    if (in.size() > 2 && broadcast_shapes(result, in[2].shape) != result)
      fail("{} does not broadcast to the result, {}", shown(in[2]), to_string(result));
    return result;
  }

  Shape operator()(const MatrixProduct&) const {
    for (const Operand& side : in)
      if (side.shape.empty()) fail("{} has rank 0; expected at least 1", shown(side));
    const Shape a = x.size() > 1 ? x : Shape{1, x[0]};
    const Shape b = in[1].shape.size() > 1 ? in[1].shape : Shape{in[1].shape[0], 1};
    expect_features(a.back(), b.end()[-2]);
    std::optional<Shape> result =
        broadcast_shapes({a.begin(), a.end() - 2}, {b.begin(), b.end() - 2});
    if (!result) fail("the leading axes of {} and {} do not broadcast", shown(in[0]), shown(in[1]));
    if (x.size() > 1) result->push_back(a.end()[-2]);
    if (in[1].shape.size() > 1) result->push_back(b.back());
    return *result;
  }

  Shape operator()(const IntegerProduct& op) const {
    const Operands sides{in[0], in[1]};
    const Shape result = op.kind == IntegerProduct::Kind::conv
                             ? infer_shape(op.conv, sides)
                             : infer_shape(MatrixProduct{}, sides);
    for (const std::size_t side : {0, 1})
      if (is_given(in, side + 2) &&
          broadcast_shapes(in[side].shape, zero_point_shape(op, in, side)) != in[side].shape)
        fail("the zero points {} do not fit {}", shown(in[side + 2]), shown(in[side]));
    return result;
  }

  Shape operator()(const Normalize& op) const {
    normalized_run(op, x);
    for (std::size_t i = 1; i < in.size(); ++i) {
      if (op.kind != Normalize::Kind::layer)
        expect_shape(in[i], {x[1]});
      else if (broadcast_shapes(x, in[i].shape) != x)
        fail("{} does not broadcast to {}", shown(in[i]), shown(in[0]));
    }
    return x;
  }

  Shape operator()(const Softmax& op) const {
    resolve_axis(op.axis, x.size());
    return x;
  }

  Shape operator()(const Reduce& op) const {
    return reduced(x, reduced_axes(op, in), op.keep_dims);
  }

  Shape operator()(const ArgExtreme& op) const {
    return reduced(x, marked_axes({op.axis}, x.size()), op.keep_dims);
  }

  Shape operator()(const TopK& op) const {
    expect_one_element(in[1]);
    const std::int64_t k = known_integers(in[1]).front();
    if (k < 0 || k > *position(op.axis))
      fail("k is {}, but axis {} of {} has length {}", k, op.axis, shown(in[0]),
           *position(op.axis));
    Shape result = x;
    result[resolve_axis(op.axis, x.size())] = k;
    return result;
  }

  Shape operator()(const Pad& op) const {
    if (is_given(in, 2)) expect_one_element(in[2]);
    const std::vector<PadAxis> pads = pads_of(in);
    for (const PadAxis& axis : pads)
      if (op.mode != Pad::Mode::constant && axis.input + std::min<std::int64_t>(axis.before, 0) +
                                                    std::min<std::int64_t>(axis.after, 0) <
                                                1)
        fail("it crops a whole axis, which leaves nothing to pad with");
    return outputs_of(pads);
  }

  Shape operator()(const Expand&) const {
    const std::optional<Shape> result = broadcast_shapes(x, known_integers(in[1]));
    if (!result)
      fail("{} does not broadcast with {}", shown(in[0]), list_text(known_integers(in[1])));
    return *result;
  }

  Shape operator()(const Tile&) const {
    expect_shape(in[1], {std::ssize(x)});
    Shape result = known_integers(in[1]);
    for (std::size_t i = 0; i < x.size(); ++i) result[i] = element_count({result[i], x[i]});
    return result;
  }

  Shape operator()(const Range&) const {
    // A long double holds every int64.
    const auto number = [&](std::size_t i) -> long double {
      expect_one_element(in[i]);
      const Tensor& value = known_elements(in[i]);
      if (in[i].type == DType::i64) return value.values<std::int64_t>().front();
      return read_element(value.bytes().data(), in[i].type, 0);
    };
    const double count =
        std::ceil(static_cast<double>(number(1) - number(0)) / static_cast<double>(number(2)));
    if (!std::isfinite(count) || count > INT32_MAX)
      fail("it counts from {} to {} in steps of {}, which is too far", number(0), number(1),
           number(2));
    return {std::llround(std::max(count, 0.0))};
  }

  Shape operator()(const BatchNorm&) const {
    if (x.size() < 2) fail("{} has rank {}; expected at least 2", shown(in[0]), x.size());
    for (std::size_t i = 1; i < in.size(); ++i) expect_shape(in[i], {x[1]});
    return x;
  }

  Shape operator()(const Unary auto&) const {
    for (std::size_t i = 1; i < in.size(); ++i) {
      if (element_count(in[i].shape) != 1 ||
          in[i].shape.size() > std::max<std::size_t>(x.size(), 1))
        fail("'{}' has shape {}; expected a scalar", in[i].name, to_string(in[i].shape));
    }
    return x;
  }

  Shape operator()(const PRelu&) const {
    if (broadcast_shapes(x, in[1].shape) != x)
      fail("the slopes {} do not broadcast to {}", shown(in[1]), shown(in[0]));
    return x;
  }

  Shape operator()(const Transpose& transpose) const {
    Shape result;
    for (const std::size_t axis : permutation_of(transpose, x.size())) result.push_back(x[axis]);
    return result;
  }

  Shape operator()(const ReduceMean& mean) const {
    const std::vector<std::int64_t> axes = known_integers(in[1]);
    if (are_spatial_axes(axes, x.size(), Channels::last)) {
      Shape result(mean.keep_dims ? x.size() : 2, 1);
      result.front() = x.front();
      result.back() = x.back();
      return result;
    }
    if (!are_spatial_axes(axes, x.size(), Channels::first))
      fail("it reduces the axes {} of {}; only a mean over all the spatial axes is supported",
           list_text(axes), shown(in[0]));
    return mean.keep_dims ? pooled(global_window(x)) : Shape{x[0], x[1]};
  }

  Shape operator()(const Flatten& flatten) const {
    const auto split = flatten.axis == std::ssize(x) ? x.end() : position(flatten.axis);
    return {element_count({x.begin(), split}), element_count({split, x.end()})};
  }

  Shape operator()(const Reshape& reshape) const {
    const std::vector<std::int64_t> asked = known_integers(in[1]);
    Shape result = asked;
    for (std::size_t i = 0; i < std::min(result.size(), x.size()); ++i)
      if (result[i] == 0 && !reshape.allow_zero) result[i] = x[i];
    const std::int64_t count = element_count(x);
    if (const auto rest = std::ranges::find(result, -1); rest != result.end()) {
      *rest = 1;
      if (std::ranges::min(result) > 0) *rest = count / element_count(result);
    }
    const bool negative = std::ranges::any_of(result, [](std::int64_t n) { return n < 0; });
    if (negative || element_count(result) != count)
      fail("{} has {} elements, which do not fit the shape {}", shown(in[0]), count,
           list_text(asked));
    return result;
  }

  Shape operator()(const Squeeze&) const {
    const std::vector<std::int64_t> axes = in.size() > 1 ? known_integers(in[1]) : Shape{};
    const std::vector<bool> marked = marked_axes(axes, x.size());
    Shape result;
    for (std::size_t i = 0; i < x.size(); ++i) {
      if (marked[i] && x[i] != 1)
        fail("axis {} of {} has length {}; expected 1", i, shown(in[0]), x[i]);
      const bool dropped = axes.empty() ? x[i] == 1 : marked[i];
      if (!dropped) result.push_back(x[i]);
    }
    return result;
  }

  Shape operator()(const Unsqueeze&) const {
    const std::vector<std::int64_t> axes = known_integers(in[1]);
    Shape result;
    auto extent = x.begin();
    for (const bool inserted : marked_axes(axes, x.size() + axes.size()))
      result.push_back(inserted ? 1 : *extent++);
    return result;
  }

  Shape operator()(const Gather& gather) const {
    const auto axis = position(gather.axis);
    for (const std::int64_t index : in[1].constant ? known_integers(in[1]) : Shape{}) {
      if (index < -*axis || index >= *axis)
        fail("index {} lies outside axis {} of {}", index, gather.axis, shown(in[0]));
    }
    Shape result(x.begin(), axis);
    result.insert(result.end(), in[1].shape.begin(), in[1].shape.end());
    result.insert(result.end(), axis + 1, x.end());
    return result;
  }

  Shape operator()(const Concat& concat) const {
    const std::size_t axis = resolve_axis(concat.axis, x.size());
    Shape result = x;
    result[axis] = 0;
    for (const Operand& part : in) {
      expect_rank(part, x.size());
      Shape expected = x;
      expected[axis] = part.shape[axis];
      expect_shape(part, expected);
      if (__builtin_add_overflow(result[axis], part.shape[axis], &result[axis]))
        fail("its result is too long");
    }
    return result;
  }

  Shape common_shape() const {
    Shape result = x;
    for (const Operand& input : in) {
      for (const Operand& other : in) {
        if (!broadcast_shapes(input.shape, other.shape))
          fail("{} and {} do not broadcast to one shape", shown(input), shown(other));
      }
      result = broadcast_shapes(result, input.shape).value_or(result);
    }
    return result;
  }

  Shape::const_iterator position(std::int64_t axis) const {
    return x.begin() + static_cast<std::ptrdiff_t>(resolve_axis(axis, x.size()));
  }

  void expect_features(std::int64_t found, std::int64_t expected) const {
    if (found != expected)
      fail("{} has {} features, but the weights {} expect {}", shown(in[0]), found, shown(in[1]),
           expected);
  }

  Shape pooled(const Window& window) const {
    for (const WindowAxis& axis : window) {
      if (has_empty_window(axis))
        fail("a window over {} holds only padding; expected pads smaller than the kernel",
             shown(in[0]));
    }
    return windowed(x[0], x[1], window);
  }

  Shape scaled_along(std::int64_t axis) const {
    const std::int64_t scales = element_count(in[1].shape);
    if (in.size() > 2 && element_count(in[2].shape) != scales)
      fail("it has {} scales but {} zero points", scales, element_count(in[2].shape));
    if (scales == 1) return x;
    expect_rank(in[1], 1);
    if (*position(axis) != scales)
      fail("it has {} scales, but axis {} of {} has length {}{}", scales, axis, shown(in[0]),
           *position(axis),
           x[0] == scales ? "\n  help: axis defaults to 1; set axis=0 for one scale per filter"
                          : "");
    return x;
  }
};

}  // namespace

Shape infer_shape(const Op& op, const Operands& inputs) {
  Shape result = std::visit(ShapeRules{inputs}, op);
  const bool needs_no_elements =
      is<Concat, Pad, Reduce, Gemm, MatMul, MatrixProduct, IntegerProduct, ShapeOf>(op);
  if (element_count(result) > 0 && element_count(inputs[0].shape) == 0 && !needs_no_elements)
    fail("{} has no elements", shown(inputs[0]));
  // Constants that the file holds may be of any size, and so may what is no larger than they are.
  const auto is_as_large = [&](const Operand& input) {
    return element_count(input.shape) >= element_count(result);
  };
  if (element_count(result) > limits::kComputedElements && !result_is_run_time(op, inputs) &&
      std::ranges::none_of(inputs, is_as_large))
    fail("it makes a constant of shape {}; qfuse's limit is {} elements", to_string(result),
         limits::kComputedElements);
  return result;
}

}  // namespace qfuse::graph
