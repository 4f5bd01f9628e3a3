#include <algorithm>
#include <optional>

#include "core/error.h"
#include "graph/infer.h"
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

std::vector<std::int64_t> known_integers(const Value& value) {
  ensure(value.constant.has_value(), "an integer parameter is unknown during shape inference");
  return integers_of(*value.constant);
}

std::optional<Shape> broadcast(Shape a, Shape b) {
  if (a.size() < b.size()) a.swap(b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == 1) a[i] = b[i];
    if (b[i] != 1 && b[i] != a[i]) return std::nullopt;
  }
  return a;
}

Shape windowed(std::int64_t batch, std::int64_t channels, const Window& window) {
  Shape shape{batch, channels};
  for (const WindowAxis& axis : window) shape.push_back(axis.output);
  return shape;
}

/// For each axis of a tensor, whether `axes` names it.
std::vector<bool> marked_axes(const std::vector<std::int64_t>& axes, std::size_t rank) {
  std::vector<bool> marked(rank);
  for (const std::int64_t axis : axes) {
    if (marked[resolve_axis(axis, rank)]) fail("the axes {} name one axis twice", list_text(axes));
    marked[resolve_axis(axis, rank)] = true;
  }
  return marked;
}

struct ShapeRules {
  const Operands& in;
  const Shape& x = in[0].shape;

  Shape operator()(const Identity&) const { return x; }
  Shape operator()(const Cast&) const { return x; }
  Shape operator()(const MaxPool& pool) const { return pooled(resolve_window(pool.window, x)); }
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

  Shape operator()(const Gemm& gemm) const {
    expect_rank(in[0], 2);
    expect_rank(in[1], 2);
    const Shape& weights = in[1].shape;
    expect_features(x[gemm.transpose_a ? 0 : 1], weights[gemm.transpose_b ? 1 : 0]);
    Shape result{x[gemm.transpose_a ? 1 : 0], weights[gemm.transpose_b ? 0 : 1]};
    if (in.size() > 2 && broadcast(result, in[2].shape) != result)
      fail("{} does not broadcast to the result, {}", shown(in[2]), to_string(result));
    return result;
  }

  Shape operator()(const MatMul&) const {
    if (x.empty()) fail("{} has rank 0; expected at least 1", shown(in[0]));
    expect_rank(in[1], 2);
    expect_features(x.back(), in[1].shape[0]);
    Shape result = x;
    result.back() = in[1].shape[1];
    return result;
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
    if (broadcast(x, in[1].shape) != x)
      fail("the slopes {} do not broadcast to {}", shown(in[1]), shown(in[0]));
    return x;
  }

  Shape operator()(const Transpose& transpose) const {
    Shape result;
    for (const std::size_t axis : permutation_of(transpose, x.size())) result.push_back(x[axis]);
    return result;
  }

  Shape operator()(const Binary auto&) const {
    const std::optional<Shape> result = broadcast(x, in[1].shape);
    if (!result) fail("{} and {} do not broadcast to one shape", shown(in[0]), shown(in[1]));
    return *result;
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
    for (const std::int64_t index : known_integers(in[1])) {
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
  const bool is_empty = element_count(result) == 0;
  // Shape arithmetic may pass empty lists around; nothing else has a use for an empty tensor.
  if (!is_reshape(op) && !is<ShapeOf, Gather, Concat, Cast>(op)) {
    if (is_empty) fail("its result, of shape {}, has no elements", to_string(result));
    if (element_count(inputs[0].shape) == 0) fail("{} has no elements", shown(inputs[0]));
  }
  return result;
}

}  // namespace qfuse::graph
