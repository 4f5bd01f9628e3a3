#include <limits>

#include "plan/lower/frame.h"
#include "plan/lower/head.h"

namespace qfuse::plan {

Window lower_window(const graph::Window& axes) {
  Window window;
  std::size_t next = window.input.size() - axes.size();
  for (const graph::WindowAxis& axis : axes) {
    window.input[next] = axis.input;
    window.output[next] = axis.output;
    window.kernel[next] = axis.kernel;
    window.stride[next] = axis.stride;
    window.dilation[next] = axis.dilation;
    window.pad_before[next] = axis.pad_before;
    window.pad_after[next] = axis.pad_after;
    ++next;
  }
  return window;
}

Head pooling_head(const graph::Graph& graph, graph::NodeId node) {
  const graph::Op& op = graph.node(node).op;
  Pooling pooling{.window = lower_window(graph::window_of(graph, node))};
  Head head{.input = graph.input(node, 0)};
  head.input_frame = frame_of(graph.shape(head.input));
  head.output_frame = {head.input_frame.batch, head.input_frame.channels, pooling.window.output};

  if (!graph::is<graph::MaxPool, graph::GlobalMaxPool>(op)) {
    pooling.kind = Pooling::Kind::average;
    if (const auto* average = std::get_if<graph::AveragePool>(&op))
      pooling.count_padding = average->count_padding;

    constexpr std::int64_t kMostCodesInASum = std::numeric_limits<std::int32_t>::max() / 255;
    const Stored stored = stored_form(graph, head.input);
    if (stored.quantization && volume(pooling.window.kernel) <= kMostCodesInASum) {
      head.input = stored.value;
      pooling.zero_point = stored.quantization->zero_points.front();
      head.from_source.scale = {stored.quantization->scales.front()};
    }
  }
  head.operation = pooling;
  return head;
}

}  // namespace qfuse::plan
