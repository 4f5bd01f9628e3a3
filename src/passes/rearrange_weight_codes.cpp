#include "passes/rearrange_weight_codes.h"

#include "core/elements.h"
#include "graph/patch.h"
#include "graph/permutation.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// Where the scales run after a rearrangement.
struct ScaleAxis {
  std::size_t axis = 0;
  std::vector<std::int64_t> picks;  ///< For each index of the axis, which scale it has.
};

std::int64_t stride_of(const Shape& shape, std::size_t axis) {
  return element_count({shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, shape.end()});
}

/// A reshape may merge the axis with its neighbours, as depthwise weights merge their channels and
/// their multiplier. If it splits the axis, no single one is left to carry the scales.
std::optional<ScaleAxis> after_reshape(const Shape& from, std::size_t axis, const Shape& to) {
  const std::int64_t stride = stride_of(from, axis);
  for (std::size_t merged = 0; merged < to.size(); ++merged) {
    const std::int64_t step = stride_of(to, merged);
    if (stride % step != 0 || step * to[merged] % (stride * from[axis]) != 0) continue;
    ScaleAxis result{merged};
    for (std::int64_t i = 0; i < to[merged]; ++i)
      result.picks.push_back(i * step / stride % from[axis]);
    return result;
  }
  return std::nullopt;
}

void swap(Graph& graph, NodeId dequantize, NodeId rearrangement) {
  const ValueId floats = graph.output(dequantize);
  const ValueId result = graph.output(rearrangement);
  const Shape& shape = graph.shape(floats);
  Dequantize op = graph.op<Dequantize>(dequantize);
  std::vector<ValueId> inputs = graph.node(dequantize).inputs;

  Patch patch(graph, "rearrange_weight_codes");
  inputs[0] = patch.add_copy(rearrangement, inputs[0]);
  if (element_count(graph.shape(inputs[1])) != 1) {
    const std::size_t axis = resolve_axis(op.axis, shape.size());
    if (is<Transpose>(graph.node(rearrangement).op)) {
      op.axis = static_cast<std::int64_t>(inverse(permutation_of(graph, rearrangement))[axis]);
    } else {
      const std::optional<ScaleAxis> moved = after_reshape(shape, axis, graph.shape(result));
      if (!moved) return;  // fold_parameters leaves the remark
      op.axis = static_cast<std::int64_t>(moved->axis);
      const ValueId picks = add_integers(patch, moved->picks);
      for (std::size_t i = 1; i < inputs.size(); ++i)
        inputs[i] = patch.add(dequantize, Gather{}, {inputs[i], picks});
    }
  }
  patch.replace(result, patch.add(dequantize, op, inputs));
  patch.remove(rearrangement);
  if (graph.use_count(floats) == 1 && !graph.is_output(floats)) patch.remove(dequantize);
  graph.apply(std::move(patch));
}

}  // namespace

void rearrange_weight_codes(Graph& graph, Remarks& /*remarks*/) {
  // Forwards, so that a moved Dequantize meets the next rearrangement too.
  for (const NodeId node : graph.nodes()) {
    if (!is_reshape(graph.node(node).op) && !is<Transpose>(graph.node(node).op)) continue;
    const ValueId floats = graph.input(node, 0);
    const std::optional<NodeId> dequantize = graph.producer<Dequantize>(floats);
    if (dequantize && !graph.is_run_time(floats) && element_count(graph.shape(floats)) > 0 &&
        is_quantized(graph.type(graph.input(*dequantize, 0))))
      swap(graph, *dequantize, node);
  }
}

}  // namespace qfuse::passes
