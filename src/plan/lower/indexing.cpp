#include "plan/lower/indexing.h"

#include <optional>

#include "core/format.h"
#include "graph/infer.h"
#include "plan/lower/frame.h"
#include "plan/lower/parameters.h"

namespace qfuse::plan {
namespace {

Draft& open_gather(const graph::Graph& graph, graph::NodeId node, Drafts& drafts,
                   const Stored& stored, const View& input, const Axes& frame,
                   const Gather& gather = {}) {
  return drafts.open({.name = graph.node(node).name, .operation = gather, .input = input},
                     stored.value, frame);
}

void define_gathered(graph::ValueId result, Drafts& drafts, Draft& draft, const Stored& stored) {
  const Formula x = draft.epilogue.source();
  drafts.define(result, draft,
                stored.quantization ? draft.epilogue.dequantize(x, *stored.quantization) : x);
}

}  // namespace

void lower_gather(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer) {
  const Stored data = stored_form(graph, graph.input(node, 0));
  const Shape& shape = graph.shape(data.value);
  const auto [from, axis] =
      frame_with_axis(shape, graph::resolve_axis(graph.op<graph::Gather>(node).axis, shape.size()));
  const graph::ValueId indices = graph.input(node, 1);
  Axes frame = from;
  along(frame, axis) = element_count(graph.shape(indices));

  const View list = placer.read(indices, {1, 1, {1, 1, along(frame, axis)}});
  View spread = list;
  spread.extent = frame;
  spread.stride = {0, 0, {0, 0, 0}};
  along(spread.stride, axis) = list.stride.spatial[2];

  Draft& draft = open_gather(graph, node, drafts, data, placer.read(data.value, from), frame,
                             {axis, graph.known(indices) != nullptr});
  drafts.load(draft, indices, spread);
  define_gathered(graph.output(node), drafts, draft, data);
}

void lower_tile(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer) {
  const Stored data = stored_form(graph, graph.input(node, 0));
  const Shape& result = graph.shape(graph.output(node));
  Shape reached = graph.shape(data.value);
  if (reached == result || (result.size() <= kAxisCount && reached.front() == result.front())) {
    const View input = placer.read(data.value, frame_of(reached));
    Draft& draft = open_gather(graph, node, drafts, data, input, frame_of(result));
    return define_gathered(graph.output(node), drafts, draft, data);
  }

  std::optional<View> partial;
  for (std::size_t axis = 0; axis < result.size(); ++axis) {
    if (reached[axis] == result[axis]) continue;
    const Axes from = frame_along(reached, axis);
    const View input = partial ? View::channels_first(partial->buffer, partial->type, from)
                               : placer.read(data.value, from);
    reached[axis] = result[axis];
    Draft& draft = open_gather(graph, node, drafts, data, input, frame_along(reached, axis));
    if (reached == result) return define_gathered(graph.output(node), drafts, draft, data);
    partial = draft.stage.outputs.emplace_back(placer.new_dense(input.type, draft.frame));
    draft.stage.name += formatted(" along axis {}", axis);
    draft.results = {0};
  }
}

}  // namespace qfuse::plan
