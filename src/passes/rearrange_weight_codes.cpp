#include "passes/rearrange_weight_codes.h"

#include <algorithm>
#include <cmath>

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

/// Multiplies the scales instead, if the gain runs along their axis or they have none.
void absorb_gain(Graph& graph, NodeId dequantize, NodeId product, ValueId gain) {
  const ValueId floats = graph.output(dequantize);
  const Shape& shape = graph.shape(floats);
  const Shape& gains = graph.shape(gain);
  const std::int64_t count = element_count(gains);
  if (graph.is_run_time(gain) || graph.shape(graph.output(product)) != shape) return;
  Dequantize op{graph.op<Dequantize>(dequantize).axis, graph.type(floats)};
  std::vector<ValueId> inputs = graph.node(dequantize).inputs;
  if (count > 1) {
    const std::int64_t axis = std::ranges::find(gains, count) - gains.end();
    const bool has_own_axis = element_count(graph.shape(inputs[1])) > 1;
    if (axis == 0 ||
        (has_own_axis && resolve_axis(op.axis, shape.size()) != resolve_axis(axis, shape.size())))
      return;
    op.axis = axis;
  }

  Patch patch(graph, "rearrange_weight_codes");
  const auto as_list = [&](ValueId numbers) {
    return patch.add(product, Cast{DType::f32}, {add_reshape(patch, product, numbers, {-1})});
  };
  inputs[1] = patch.add(product, graph.node(product).op, {as_list(inputs[1]), as_list(gain)});
  if (inputs.size() > 2)
    inputs[2] = patch.add(dequantize, Expand{}, {inputs[2], add_integers(patch, {count})});
  patch.replace(graph.output(product), patch.add(dequantize, op, inputs));
  patch.remove(product);
  if (graph.use_count(floats) == 1 && !graph.is_output(floats)) patch.remove(dequantize);
  graph.apply(std::move(patch));
}

std::optional<NodeId> dequantize_of_weights(const Graph& graph, ValueId floats) {
  const std::optional<NodeId> node = graph.producer<Dequantize>(floats);
  const bool has_codes = node && !graph.is_run_time(floats) &&
                         element_count(graph.shape(floats)) > 0 &&
                         is_quantized(graph.type(graph.input(*node, 0)));
  return has_codes ? node : std::nullopt;
}

/// Scales must stay finite, where weights need not.
bool is_tame_gain(const Graph& graph, ValueId gain, bool divides) {
  const Tensor* known = graph.known(gain);
  return !known || std::ranges::all_of(to_floats(*known),
                                       [&](float x) { return std::isfinite(divides ? 1 / x : x); });
}

}  // namespace

void rearrange_weight_codes(Graph& graph, Remarks& /*remarks*/) {
  // Forwards, so that a moved Dequantize meets the next rearrangement too.
  for (const NodeId node : graph.nodes()) {
    const Op& op = graph.node(node).op;
    if (!is_reshape(op) && !is<Transpose, Mul, Div>(op)) continue;
    const std::size_t side =
        is<Mul>(op) && !dequantize_of_weights(graph, graph.input(node, 0)) ? 1 : 0;
    const std::optional<NodeId> dequantize = dequantize_of_weights(graph, graph.input(node, side));
    if (!dequantize) continue;
    if (!is<Mul, Div>(op))
      swap(graph, *dequantize, node);
    else if (const ValueId gain = graph.input(node, 1 - side);
             is_tame_gain(graph, gain, is<Div>(op)))
      absorb_gain(graph, *dequantize, node, gain);
  }
}

}  // namespace qfuse::passes
