#include "graph/infer.h"

#include <algorithm>
#include <numeric>

#include "core/error.h"

namespace qfuse::graph {

Operands operands_of(const Graph& graph, const std::vector<ValueId>& inputs) {
  Operands operands;
  operands.reserve(inputs.size());
  for (const ValueId input : inputs) {
    operands.push_back({graph.value(input), graph.is_run_time(input)});
    if (const Tensor* elements = graph.known(input)) operands.back().constant = *elements;
  }
  return operands;
}

bool is_given(const Operands& inputs, std::size_t number) {
  if (number >= inputs.size()) return false;
  const std::optional<Tensor>& elements = inputs[number].constant;
  return !elements || elements->size() > 0;
}

std::vector<std::int64_t> integers_of(const Tensor& tensor) {
  const auto widened = [](auto all) { return std::vector<std::int64_t>(all.begin(), all.end()); };
  if (tensor.type() == DType::i64) return widened(tensor.values<std::int64_t>());
  if (tensor.type() == DType::i32) return widened(tensor.values<std::int32_t>());
  if (tensor.type() == DType::i8) return widened(tensor.values<std::int8_t>());
  return widened(tensor.values<std::uint8_t>());
}

const Tensor& known_elements(const Value& value) {
  if (!value.constant)
    fail("'{}' is computed from a large tensor of floats; expected a constant or shape arithmetic",
         value.name);
  return *value.constant;
}

std::vector<std::int64_t> known_integers(const Value& value) {
  return integers_of(known_elements(value));
}

std::optional<Shape> broadcast_shapes(Shape a, Shape b) {
  if (a.size() < b.size()) a.swap(b);
  b.insert(b.begin(), a.size() - b.size(), 1);
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i] == 1) a[i] = b[i];
    if (b[i] != 1 && b[i] != a[i]) return std::nullopt;
  }
  return a;
}

std::string list_text(const std::vector<std::int64_t>& values) {
  std::string text;
  for (const std::int64_t value : values)
    text += formatted("{}{}", text.empty() ? "" : ", ", value);
  return formatted("[{}]", text);
}

std::size_t resolve_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (axis < -count || axis >= count) fail("a tensor of rank {} has no axis {}", rank, axis);
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

std::vector<bool> marked_axes(const std::vector<std::int64_t>& axes, std::size_t rank) {
  std::vector<bool> marked(rank);
  for (const std::int64_t axis : axes) {
    if (marked[resolve_axis(axis, rank)]) fail("the axes {} name one axis twice", list_text(axes));
    marked[resolve_axis(axis, rank)] = true;
  }
  return marked;
}

std::vector<bool> reduced_axes(const Reduce& op, const Operands& inputs) {
  const bool has_axes = is_given(inputs, 1);
  std::vector<bool> marked =
      marked_axes(has_axes ? known_integers(inputs[1]) : Shape{}, inputs[0].shape.size());
  if (!has_axes && !op.no_axes_mean_none) marked.flip();
  return marked;
}

std::int64_t normalized_run(const Normalize& op, const Shape& shape) {
  const bool is_layer = op.kind == Normalize::Kind::layer;
  const auto first =
      static_cast<std::ptrdiff_t>(resolve_axis(is_layer ? op.axis : 1, shape.size()));
  const std::int64_t count = element_count({shape.begin() + first, shape.end()});
  if (is_layer) return count;
  const std::int64_t groups = op.kind == Normalize::Kind::group ? op.groups : shape[1];
  if (groups < 1 || shape[1] % groups != 0)
    fail("it has {} groups; expected a divisor of the {} channels", groups, shape[1]);
  return count / groups;
}

Shape zero_point_shape(const IntegerProduct& op, const Operands& inputs, std::size_t side) {
  const Shape& given = inputs[side + 2].shape;
  if (element_count(given) == 1) return {};
  if (given.size() != 1) return given;
  // A list runs along the channels, the filters, the rows or the columns.
  const bool is_conv = op.kind == IntegerProduct::Kind::conv;
  Shape shape(is_conv ? inputs[side].shape.size() + side - 1 : 2 - side, 1);
  shape.front() = given.front();
  return shape;
}

bool are_spatial_axes(std::vector<std::int64_t> axes, std::size_t rank, Channels channels) {
  if (rank < 3 || rank > 5) return false;
  for (std::int64_t& axis : axes)
    if (axis < 0) axis += static_cast<std::int64_t>(rank);
  std::vector<std::int64_t> spatial(rank - 2);
  std::iota(spatial.begin(), spatial.end(), channels == Channels::first ? 2 : 1);
  return std::is_permutation(axes.begin(), axes.end(), spatial.begin(), spatial.end());
}

std::vector<std::size_t> permutation_of(const Transpose& op, std::size_t rank) {
  std::vector<std::size_t> reversed(rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  if (op.permutation.empty()) return reversed;
  std::vector<std::size_t> axes(op.permutation.begin(), op.permutation.end());
  if (!std::ranges::is_permutation(axes, reversed))
    fail("perm is {}; expected each of the {} axes of its input once", list_text(op.permutation),
         rank);
  return axes;
}

Shape selected_extents(const ShapeOf& op, const Shape& shape) {
  const auto clamped = [rank = std::ssize(shape)](std::int64_t axis) {
    return std::clamp<std::int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const std::int64_t start = clamped(op.start);
  return {shape.begin() + start, shape.begin() + std::max(start, clamped(op.end))};
}

}  // namespace qfuse::graph
