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

std::vector<std::int64_t> integers_of(const Tensor& tensor) {
  if (tensor.type() == DType::i32)
    return {tensor.values<std::int32_t>().begin(), tensor.values<std::int32_t>().end()};
  return {tensor.values<std::int64_t>().begin(), tensor.values<std::int64_t>().end()};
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
