#include "plan/lower/geometry.h"

#include "plan/lower/frame.h"

namespace qfuse::plan {

void lower_geometry(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer) {
  const graph::Op& op = graph.node(node).op;
  const graph::ValueId coordinates = graph.input(node, 1);
  const Shape& shape = graph.shape(graph.input(node, 0));
  const Axes frame = frame_of(graph.shape(graph.output(node)));
  const View input = placer.read(graph.input(node, 0), frame_of(shape));

  if (graph::is<graph::Suppress>(op)) {
    const Shape boxes{shape[0], shape[1], shape[2], 4};
    return drafts.open_whole(node, Suppress{},
                             {input, placer.read_broadcast(coordinates, boxes, frame_of(boxes)),
                              placer.read_broadcast(graph.input(node, 2), shape, frame_of(shape))},
                             frame);
  }
  const auto* grid = std::get_if<GridSample>(&op);
  const std::int64_t rows = grid ? volume(frame.spatial) : frame.spatial[0];
  const View points =
      placer.read(coordinates, {frame.batch, 1, {1, rows, graph.shape(coordinates).back()}});
  drafts.open_whole(node, grid ? Operation(*grid) : std::get<PoolRegions>(op), {input, points},
                    frame);
}

void lower_fit_frame(const graph::Graph& graph, graph::NodeId node, Drafts& drafts,
                     Placer& placer) {
  const Shape& frames = graph.shape(graph.input(node, 0));
  const std::int64_t pitch = element_count({frames.begin() + 2, frames.end()});
  drafts.open_whole(node, graph.op<FitFrame>(node),
                    {placer.read(graph.input(node, 0), {frames[0], 1, {1, frames[1], pitch}})},
                    frame_of(graph.shape(graph.output(node))));
}

}  // namespace qfuse::plan
