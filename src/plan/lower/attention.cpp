// The members of Placer for operators that read through the Transposes and Slices before them:
// Attention and WeightedSamples.

#include "plan/lower/attention.h"

#include <algorithm>

#include "core/elements.h"
#include "core/format.h"
#include "graph/movement.h"
#include "plan/lower/placer.h"

namespace qfuse::plan {
namespace {

using graph::NodeId;
using graph::ValueId;

constexpr std::size_t kBiasInput = 3;

/// The tokens run along the height.
Axes frame_of_tokens(Shape shape) {
  shape.insert(shape.end() - 2, kViewRank - shape.size(), 1);
  return frame_of(shape);
}

/// What an input broadcasts to.
Shape full_shape(const graph::Graph& graph, NodeId node, std::size_t input) {
  Shape shape = graph.shape(graph.output(node));
  if (input == kBiasInput)
    shape.back() = graph.shape(graph.input(node, 1)).end()[-2];
  else
    std::copy_n(graph.shape(graph.input(node, input)).end() - 2, 2, shape.end() - 2);
  return shape;
}

bool is_read_by_strides(const graph::Graph& graph, NodeId node, std::size_t input) {
  const ValueId value = graph.input(node, input);
  const graph::Op& op = graph.node(node).op;
  if (graph::is<graph::WeightedSamples>(op)) return true;
  return graph::is<graph::Attention>(op) && input != kBiasInput && graph.is_run_time(value) &&
         graph.shape(value) == full_shape(graph, node, input);
}

/// Nothing unless the node is a Slice that runs forwards, or a Gather of one known index.
std::optional<std::vector<graph::SliceAxis>> slice_axes(const graph::Graph& graph, NodeId id) {
  const graph::Node& node = graph.node(id);
  std::vector<graph::SliceAxis> cuts;
  if (graph::is<graph::Slice>(node.op)) {
    cuts = graph::slice_of(graph::Slice{}, graph::operands_of(graph, node.inputs));
    const auto runs_forwards = [](const graph::SliceAxis& cut) { return cut.step > 0; };
    return std::ranges::all_of(cuts, runs_forwards) ? std::optional(cuts) : std::nullopt;
  }
  const auto* gather = std::get_if<graph::Gather>(&node.op);
  const Tensor* index = gather ? graph.known(node.inputs[1]) : nullptr;
  if (!index || index->size() != 1) return std::nullopt;
  for (const std::int64_t extent : graph.shape(node.inputs[0]))
    cuts.push_back({.start = 0, .step = 1, .output = extent});
  graph::SliceAxis& cut = cuts[graph::resolve_axis(gather->axis, cuts.size())];
  cut.start = (graph::integers_of(*index).front() + cut.output) % cut.output;
  cut.output = 1;
  return cuts;
}

/// The Transposes and Slices that make a value of an earlier one.
class HeadSplit {
 public:
  /// Goes as far back as strides can follow.
  HeadSplit(const graph::Graph& graph, ValueId value)
      : graph_(&graph), frame_(frame_of_tokens(graph.shape(value))), source_(value) {
    HeadSplit longer = *this;
    while (longer.step_back())
      if (longer.view_in(Layout::dense(0, DType::f32, graph.shape(longer.source_)))) *this = longer;
  }

  ValueId source() const { return source_; }
  const std::vector<NodeId>& nodes() const { return nodes_; }

  /// Where the value lies if the source lies there.
  std::optional<View> view_in(Layout layout) const {
    for (const NodeId node : nodes_) {
      const std::optional<Layout> input = layout.reshaped(graph_->shape(graph_->input(node, 0)));
      if (!input) return std::nullopt;
      layout = *input;
      if (graph::is<graph::Transpose>(graph_->node(node).op)) {
        layout = layout.permuted(graph::permutation_of(*graph_, node));
        continue;
      }
      const std::vector<graph::SliceAxis> cuts = slice_axes(*graph_, node).value();
      for (std::size_t axis = 0; const graph::SliceAxis& cut : cuts)
        layout = layout.sliced(axis++, cut.start, cut.output, cut.step);
    }
    return layout.under(frame_);
  }

 private:
  bool step_back() {
    const std::optional<NodeId> node = graph_->producer(source_);
    if (!node) return false;
    const graph::Op& op = graph_->node(*node).op;
    if (graph::is<graph::Transpose>(op) || slice_axes(*graph_, *node))
      nodes_.insert(nodes_.begin(), *node);
    else if (!graph::is_reshape(op))
      return false;
    source_ = graph_->input(*node, 0);
    return true;
  }

  const graph::Graph* graph_;
  Axes frame_;
  ValueId source_;
  std::vector<NodeId> nodes_;
};

bool has_adjacent_columns(const std::optional<View>& view) {
  return view && (view->stride.spatial[2] == 1 || view->extent.spatial[2] == 1);
}

}  // namespace

std::vector<NodeId> without_head_splits(const graph::Graph& graph, std::vector<NodeId> order) {
  std::vector<bool> is_needed(graph.value_limit());
  for (const graph::Port& output : graph.outputs()) is_needed[graph::index_of(output.value)] = true;
  const auto is_spare = [&](NodeId node) {
    return !is_needed[graph::index_of(graph.output(node))];
  };
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    const graph::Node& node = graph.node(*id);
    for (std::size_t i = 0; i < node.inputs.size() && !is_spare(*id); ++i) {
      const ValueId read = is_read_by_strides(graph, *id, i)
                               ? HeadSplit(graph, node.inputs[i]).source()
                               : node.inputs[i];
      is_needed[graph::index_of(read)] = true;
    }
  }
  std::erase_if(order, is_spare);
  return order;
}

std::pair<ValueId, View> Placer::read_heads(ValueId value, bool needs_rows) {
  const HeadSplit split(graph_, value);
  const ValueId source = split.source();
  std::optional<View> view;
  if (const Draft* writer = home(source)) {
    // What suits this pitch suits any.
    const View pitched =
        View::channels_last(0, DType::f32, writer->frame, writer->frame.channels + 1);
    if (const auto trial = split.view_in(Layout::of(pitched));
        needs_rows ? has_adjacent_columns(trial) : trial.has_value())
      view = split.view_in(Layout::of(read(source, writer->frame)));
  }
  if (!view) view = split.view_in(Layout::of(read_dense(source, frame_of(graph_.shape(source)))));
  for (const NodeId node : split.nodes()) names_.derive(node);
  view.value().value = names_.of(value);

  // The tensor cores take rows of halves.
  const DType type = arena_type(value);
  if (!needs_rows || !is_half(type) || (view->type == type && has_adjacent_columns(view)))
    return {source, *view};
  View rows = new_dense(type, view->extent);
  rows.value = view->value;
  drafts_.copy(formatted("{} to rows", graph_.name(value)), source, *view, rows);
  return {source, rows};
}

void Placer::attention(NodeId node) {
  const auto& op = graph_.op<graph::Attention>(node);
  std::vector<std::pair<ValueId, View>> inputs;
  for (const ValueId value : graph_.node(node).inputs) {
    const Shape shape = full_shape(graph_, node, inputs.size());
    if (is_read_by_strides(graph_, node, inputs.size()))
      inputs.push_back(read_heads(value, true));
    else
      inputs.emplace_back(value, read_broadcast(value, shape, frame_of_tokens(shape)));
  }
  if (op.linear)
    return open_on_heads(node, LinearAttention{op.linear->epsilon, op.linear->rectifies}, inputs);
  open_on_heads(node, Attention{op.scale, inputs.size() > kBiasInput, op.zeroes_nan_rows}, inputs);
}

void Placer::open_on_heads(NodeId node, Operation operation,
                           const std::vector<std::pair<ValueId, View>>& inputs) {
  const ValueId result = graph_.output(node);
  Draft& draft = drafts_.open({.name = graph_.node(node).name,
                               .operation = std::move(operation),
                               .input = inputs.front().second},
                              inputs.front().first, frame_of_tokens(graph_.shape(result)));
  for (const auto& [value, view] : std::span(inputs).subspan(1)) drafts_.load(draft, value, view);
  drafts_.define(result, draft, draft.epilogue.source());
  prefer_dense(result);
}

void Placer::weighted_samples(NodeId node) {
  std::vector<std::pair<ValueId, View>> inputs;
  for (const ValueId value : graph_.node(node).inputs) inputs.push_back(read_heads(value, false));
  open_on_heads(
      node, WeightedSamples{graph_.op<graph::WeightedSamples>(node).sampling, inputs.size() / 2},
      inputs);
}

}  // namespace qfuse::plan
