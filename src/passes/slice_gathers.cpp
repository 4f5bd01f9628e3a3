#include "passes/slice_gathers.h"

#include "graph/patch.h"
#include "graph/permutation.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// Every `step`-th index along an axis of a value. The first is the Gather's.
struct Selection {
  ValueId value;
  std::size_t axis;
  std::int64_t step;
};

std::int64_t elements_after(const Shape& shape, std::size_t axis) {
  return element_count({shape.begin() + static_cast<std::ptrdiff_t>(axis) + 1, shape.end()});
}

/// The same elements in the same order, among those that the value's node reads.
std::optional<Selection> before_producer(const Graph& graph, const Selection& own) {
  const std::optional<NodeId> node = graph.producer(own.value);
  if (!node) return std::nullopt;
  const ValueId source = graph.input(*node, 0);
  const Shape& shape = graph.shape(source);
  if (is<Transpose>(graph.node(*node).op)) {
    const Permutation axes = permutation_of(graph, *node);
    Shape selected = shape;
    selected[axes[own.axis]] /= own.step;
    if (reorders_elements(selected, axes)) return std::nullopt;
    return Selection{source, axes[own.axis], own.step};
  }
  for (std::size_t axis = 0; is_reshape(graph.node(*node).op) && axis < shape.size(); ++axis)
    if (shape[axis] % own.step == 0 &&
        elements_after(shape, axis) == elements_after(graph.shape(own.value), own.axis))
      return Selection{source, axis, own.step};
  return std::nullopt;
}

}  // namespace

void slice_gathers(Graph& graph, Remarks& /*remarks*/) {
  for (const NodeId id : graph.find_all<Gather>()) {
    const ValueId data = graph.input(id, 0);
    const Tensor* indices = graph.known(graph.input(id, 1));
    if (!graph.is_run_time(data) || !indices || indices->size() != 1) continue;
    const std::size_t axis = resolve_axis(graph.op<Gather>(id).axis, graph.shape(data).size());
    const std::int64_t extent = graph.shape(data)[axis];
    Selection selection{data, axis, extent};
    std::vector<NodeId> passed;
    bool has_passed_transpose = false;
    while (const std::optional<Selection> earlier = before_producer(graph, selection)) {
      passed.push_back(*graph.producer(selection.value));
      has_passed_transpose |= is<Transpose>(graph.node(passed.back()).op);
      selection = *earlier;
    }
    if (!has_passed_transpose) continue;

    Patch patch(graph, "slice_gathers");
    const std::int64_t first = (integers_of(*indices).front() + extent) % extent;
    const ValueId part =
        patch.add(id, Slice{},
                  {selection.value, add_integers(patch, {first}), add_integers(patch, {INT64_MAX}),
                   add_integers(patch, {static_cast<std::int64_t>(selection.axis)}),
                   add_integers(patch, {extent})});
    const Shape& shape = graph.shape(graph.output(id));
    Shape sliced = graph.shape(selection.value);
    sliced[selection.axis] /= extent;
    for (const NodeId node : passed) patch.absorb(node, part);
    patch.replace(graph.output(id), sliced == shape ? part : add_reshape(patch, id, part, shape));
    patch.remove(id);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
