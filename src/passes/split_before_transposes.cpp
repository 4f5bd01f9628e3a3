#include "passes/split_before_transposes.h"

#include "graph/movement.h"
#include "graph/patch.h"
#include "graph/permutation.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// Nothing unless the node takes one index of its input's first axis, and all of the others.
std::optional<std::int64_t> index_taken(const Graph& graph, Use use) {
  const Node& node = graph.node(use.node);
  const Shape& shape = graph.shape(node.inputs.front());
  if (use.input != 0) return std::nullopt;
  if (const auto* gather = std::get_if<Gather>(&node.op)) {
    const Tensor* indices = graph.known(node.inputs[1]);
    if (resolve_axis(gather->axis, shape.size()) != 0 || !indices || indices->size() != 1)
      return std::nullopt;
    return (integers_of(*indices).front() + shape.front()) % shape.front();
  }
  const auto* slice = std::get_if<Slice>(&node.op);
  if (slice == nullptr) return std::nullopt;
  const std::vector<SliceAxis> axes = slice_of(*slice, operands_of(graph, node.inputs));
  for (std::size_t axis = 1; axis < axes.size(); ++axis)
    if (axes[axis].step != 1 || axes[axis].output != shape[axis]) return std::nullopt;
  return axes.front().output == 1 ? std::optional(axes.front().start) : std::nullopt;
}

void transpose_part(Patch& patch, const Graph& graph, NodeId transpose, Use use) {
  const ValueId source = graph.input(transpose, 0);
  Permutation axes = permutation_of(graph, transpose);
  const auto split = static_cast<std::int64_t>(axes.front());
  const std::int64_t index = index_taken(graph, use).value();
  const ValueId part = patch.add(use.node, Slice{},
                                 {source, add_integers(patch, {index}),
                                  add_integers(patch, {index + 1}), add_integers(patch, {split})});
  Shape shape = graph.shape(source);
  shape.erase(shape.begin() + split);
  axes.erase(axes.begin());
  for (std::size_t& axis : axes) axis -= std::cmp_greater(axis, split) ? 1 : 0;
  const ValueId moved =
      patch.add(transpose, transpose_by(axes), {add_reshape(patch, use.node, part, shape)});
  const ValueId result = graph.output(use.node);
  patch.replace(result, graph.shape(result) == permuted(shape, axes)
                            ? moved
                            : add_reshape(patch, use.node, moved, graph.shape(result)));
  patch.remove(use.node);
}

}  // namespace

void split_before_transposes(Graph& graph, Remarks& /*remarks*/) {
  for (const NodeId id : graph.find_all<Transpose>()) {
    const ValueId result = graph.output(id);
    const Permutation axes = permutation_of(graph, id);
    const auto takes_part = [&](Use use) { return index_taken(graph, use).has_value(); };
    if (!graph.is_run_time(result) || graph.is_output(result) || axes.size() < 3 || axes[1] != 0 ||
        !std::ranges::all_of(graph.uses(result), takes_part))
      continue;
    Patch patch(graph, "split_before_transposes");
    for (const Use use : graph.uses(result)) transpose_part(patch, graph, id, use);
    patch.remove(id);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
