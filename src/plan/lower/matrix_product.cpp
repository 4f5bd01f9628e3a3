#include "plan/lower/matrix_product.h"

#include <algorithm>
#include <utility>

#include "graph/infer.h"
#include "plan/lower/frame.h"
#include "plan/lower/parameters.h"

namespace qfuse::plan {
namespace {

/// The axes ahead of the matrices.
Shape stack_of(const Shape& shape) {
  return {shape.begin(), shape.end() - std::min<std::ptrdiff_t>(std::ssize(shape), 2)};
}

/// A vector is one row.
Shape stacked(Shape stack, const Shape& factor) {
  stack.insert(stack.end(), {factor.size() > 1 ? factor.end()[-2] : 1, factor.back()});
  return stack;
}

/// The columns run along the width.
FramedAxis frame_of_matrices(const Shape& shape) {
  const std::size_t rows = shape.size() - 2;
  if (rows == 1) return {frame_of(shape), kChannelAxis};
  return rows == 0 ? FramedAxis{frame_along(shape, 0), kChannelAxis}
                   : FramedAxis{frame_of(shape), kWidthAxis - 1};
}

}  // namespace

void lower_matrix_product(const graph::Graph& graph, graph::NodeId node, Drafts& drafts,
                          Placer& placer) {
  const Stored left = stored_form(graph, graph.input(node, 0));
  const Stored right = stored_form(graph, graph.input(node, 1));
  const Shape stack = *graph::broadcast_shapes(stack_of(graph.shape(left.value)),
                                               stack_of(graph.shape(right.value)));
  MatrixProduct product;
  double scale = 1;
  const auto read = [&](const Stored& factor, std::int32_t& zero_point) {
    if (factor.quantization) {
      zero_point = factor.quantization->zero_points.front();
      scale *= factor.quantization->scales.front();
    }
    const Shape shape = stacked(stack, graph.shape(factor.value));
    const auto [frame, row_axis] = frame_of_matrices(shape);
    product.row_axis = row_axis;
    return placer.read_broadcast(factor.value, shape, frame);
  };
  const View rows = read(left, product.left_zero_point);
  View columns = read(right, product.right_zero_point);
  if (graph.shape(right.value).size() == 1)
    for (Axes* of : {&columns.extent, &columns.stride})
      std::swap(along(*of, product.row_axis), along(*of, kWidthAxis));

  Axes frame = rows.extent;
  along(frame, kWidthAxis) = along(columns.extent, kWidthAxis);
  Draft& draft = drafts.open({.name = graph.node(node).name, .operation = product, .input = rows},
                             left.value, frame);
  drafts.load(draft, right.value, columns);
  drafts.define(graph.output(node), draft,
                draft.epilogue.affine(draft.epilogue.source(), {scale}, {0}));
}

}  // namespace qfuse::plan
