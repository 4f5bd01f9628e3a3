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

bool are_valid_indices(const graph::Graph& graph, graph::ValueId indices) {
  return graph.known(indices) || graph.producer<graph::Check>(indices);
}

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

  const View input = placer.read(data.value, from);
  Draft& draft = open_gather(graph, node, drafts, data, input, frame,
                             {axis, are_valid_indices(graph, indices)});
  drafts.load(draft, indices, spread);
  if (input.stride.spatial[2] == 1 && frame.spatial[2] > 1) placer.prefer_dense(graph.output(node));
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

void lower_gather_elements(const graph::Graph& graph, graph::NodeId node, Drafts& drafts,
                           Placer& placer) {
  const Stored data = stored_form(graph, graph.input(node, 0));
  const graph::ValueId indices = graph.input(node, 1);
  const Shape& shape = graph.shape(graph.output(node));
  const std::size_t indexed = graph.op<graph::GatherElements>(node).axis;
  const auto [frame, axis] = frame_with_axis(shape, indexed);
  const View places = placer.read_broadcast(indices, shape, frame);
  const View input =
      placer.read(data.value, frame_with_axis(graph.shape(data.value), indexed).frame);
  Draft& draft = open_gather(graph, node, drafts, data, input, frame,
                             {axis, are_valid_indices(graph, indices)});
  drafts.load(draft, indices, places);
  define_gathered(graph.output(node), drafts, draft, data);
}

void lower_scatter(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer) {
  const auto& op = graph.op<graph::Scatter>(node);
  const graph::ValueId updates = graph.input(node, 2);
  const auto [frame, axis] = frame_with_axis(graph.shape(graph.output(node)), op.axis);
  const Axes own = frame_with_axis(graph.shape(updates), op.axis).frame;
  const View places = placer.read_broadcast(graph.input(node, 1), graph.shape(updates), own);
  const View numbers = placer.read(updates, own);
  drafts.open_whole(node, Scatter{axis, op.reduction},
                    {placer.read(graph.input(node, 0), frame), places, numbers}, frame);
}

}  // namespace

void lower_indexing(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer) {
  const graph::Op& op = graph.node(node).op;
  if (graph::is<graph::Gather>(op)) return lower_gather(graph, node, drafts, placer);
  if (graph::is<graph::GatherElements>(op))
    return lower_gather_elements(graph, node, drafts, placer);
  if (graph::is<graph::Scatter>(op)) return lower_scatter(graph, node, drafts, placer);
  // Only a Gather's kernels load and store doubles, and a Tile without repeats is one.
  if (graph::is<graph::Tile, graph::CastPort>(op)) return lower_tile(graph, node, drafts, placer);

  const graph::ValueId x = graph.input(node, 0);
  if (const auto* sum = std::get_if<graph::CumSum>(&op)) {
    const auto [frame, axis] = frame_with_axis(graph.shape(x), sum->axis);
    return drafts.open_whole(node, CumSum{axis, sum->exclusive, sum->reverse},
                             {placer.read(x, frame)}, frame);
  }
  drafts.open_whole(node, Positions{}, {placer.read(x, {1, 1, {1, 1, graph.shape(x).front()}})},
                    {1, 1, {1, 1, std::get<graph::Positions>(op).length}});
}

}  // namespace qfuse::plan
