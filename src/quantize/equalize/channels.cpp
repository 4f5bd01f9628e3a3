#include "quantize/equalize/channels.h"

#include <algorithm>
#include <numeric>

#include "graph/movement.h"
#include "graph/permutation.h"
#include "quantize/roles.h"
#include "quantize/weights/layout.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

std::int64_t extent_at(const Shape& shape, std::int64_t axis) {
  return -axis > std::ssize(shape) ? 1 : shape.end()[axis];
}

/// The axis of `to` that has the same extent, and as many elements after it.
ChannelAxis axis_after_reshape(const Shape& from, std::int64_t axis, const Shape& to) {
  const auto run = [](const Shape& shape, std::int64_t at) {
    return element_count({shape.end() + at + 1, shape.end()});
  };
  for (std::int64_t at = -1; - at <= std::ssize(to); --at)
    if (to.end()[at] == from.end()[axis] && run(to, at) == run(from, axis)) return at;
  return std::nullopt;
}

ChannelAxis axis_after_reduce(const Reduce& op, const Operands& inputs, std::int64_t axis) {
  const std::vector<bool> reduced = reduced_axes(op, inputs);
  if (reduced.end()[axis]) return std::nullopt;
  return axis + (op.keep_dims ? 0 : std::count(reduced.end() + axis, reduced.end(), true));
}

/// Whether multiplying a channel of its run-time inputs by a positive number does the same to its
/// result, if any constant that it adds is multiplied too.
bool commutes_with_gains(const Graph& graph, NodeId id, std::size_t run_time_inputs) {
  const Node& node = graph.node(id);
  if (const auto* resize = std::get_if<Resize>(&node.op)) return resize->extrapolation == 0;
  if (is<Pad>(node.op))
    return run_time_inputs == 1 && pad_value(operands_of(graph, node.inputs)) == 0;
  if (is<Concat>(node.op)) return run_time_inputs == node.inputs.size();
  if (is<Mul>(node.op)) return run_time_inputs == 1;
  if (is<Div, PRelu>(node.op)) return !graph.is_run_time(node.inputs[1]);
  return rearranges(node.op) || is<Relu, LeakyRelu, Add, Sub, MaxPool, Slice, Split>(node.op);
}

}  // namespace

std::size_t ChannelMap::DisjointSets::find(std::size_t item) const {
  while (parents[item] != item) item = parents[item] = parents[parents[item]];
  return item;
}

ChannelMap::ChannelMap(const Graph& graph, const std::set<ValueId>& fixed)
    : graph_(graph), values_(graph.value_limit()), roles_(graph.node_limit()), fixed_(fixed) {
  regions_.parents.resize(graph.value_limit());
  std::iota(regions_.parents.begin(), regions_.parents.end(), 0);
  for (const NodeId node : graph.nodes())
    if (graph.is_run_time(graph.output(node))) roles_[index_of(node)] = follow(node);
  for (const Port& output : graph.outputs()) fixed_.insert(output.value);
  for (const ValueId value : fixed_) fixed_regions_.insert(region(value));
  for (Tracked& value : values_)
    for (std::size_t& channel : value.channels) channel = channel_sets_.find(channel);
}

GainRole ChannelMap::follow(NodeId node) {
  const Op& op = graph_.node(node).op;
  const ValueId result = graph_.output(node);
  std::vector<ValueId> inputs = graph_.node(node).inputs;
  std::erase_if(inputs, [&](ValueId input) { return !graph_.is_run_time(input); });

  // Weights that several layers share would have to be written once for each.
  if (is_layer(graph_, node) && graph_.use_count(graph_.input(node, 1)) == 1) {
    const WeightLayout layout(graph_, node);
    if (axis(inputs.front()) != layout.input_axis) fixed_.insert(inputs.front());
    start_channels(result, layout.output_axis);
    return GainRole::absorbs;
  }
  if (!is_activation(graph_, result) || is<Dequantize>(op)) {
    fixed_.insert(inputs.begin(), inputs.end());
    return GainRole::stops;
  }
  if (commutes_with_gains(graph_, node, inputs.size()) && carry(node, inputs))
    return GainRole::carries;

  // The multiplication after these joins their layer. After others it would take a launch.
  if (const auto* norm = std::get_if<Normalize>(&op); norm || is<BatchNorm>(op)) {
    const bool is_last = norm && norm->kind == Normalize::Kind::layer;
    const std::int64_t rank = std::ssize(graph_.shape(result));
    if (is_last || rank > 1) start_channels(result, is_last ? -1 : 1 - rank);
  } else if (is_elementwise(op) || is_pool(graph_, node)) {
    for (const ValueId input : inputs)
      if (!axis(result)) start_channels(result, axis_after(node, input));
  }

  const bool scales = is<Mul>(op) || (is_pool(graph_, node) && !is<Resize>(op));
  for (const ValueId input : inputs) {
    // A norm reads floats, so the layer before it can take the gains out again at no cost.
    const bool is_free =
        is<Normalize>(op) || (scales && axis(result) && axis_after(node, input) == axis(result));
    if (!is_free) fixed_.insert(input);
  }
  return scales ? GainRole::scales : GainRole::stops;
}

bool ChannelMap::carry(NodeId node, const std::vector<ValueId>& inputs) {
  const Op& op = graph_.node(node).op;
  const ValueId first = inputs.front();
  const ChannelAxis own = axis(first);
  if (!own || std::ranges::any_of(inputs, [&](ValueId input) { return axis(input) != own; }))
    return false;
  const std::size_t rank = graph_.shape(first).size();
  const Operands operands = operands_of(graph_, graph_.node(node).inputs);
  Tracked result{own};
  if (is<Concat>(op) && resolve_axis(std::get<Concat>(op).axis, rank) == rank + *own) {
    for (const ValueId input : inputs)
      result.channels.insert(result.channels.end(), channels(input).begin(), channels(input).end());
  } else if (is<Slice, Split>(op)) {
    const SliceAxis part = (is<Slice>(op) ? slice_of(std::get<Slice>(op), operands)
                                          : slice_of(std::get<Split>(op), operands))[rank + *own];
    for (std::int64_t i = 0; i < part.output; ++i)
      result.channels.push_back(channels(first)[part.start + i * part.step]);
  } else {
    if (std::ranges::any_of(inputs, [&](ValueId input) { return !axis_after(node, input); }))
      return false;
    result = {axis_after(node, first), channels(first)};
    for (const ValueId input : inputs)
      for (std::size_t i = 0; i < result.channels.size(); ++i)
        channel_sets_.join(result.channels[i], channels(input)[i]);
  }
  values_[index_of(graph_.output(node))] = std::move(result);
  for (const ValueId input : inputs) regions_.join(index_of(input), index_of(graph_.output(node)));
  return true;
}

/// Where the channels of `input` lie in the node's result, if they stay whole and apart.
ChannelAxis ChannelMap::axis_after(NodeId node, ValueId input) const {
  const ChannelAxis own = axis(input);
  if (!own) return std::nullopt;
  const Op& op = graph_.node(node).op;
  const Operands operands = operands_of(graph_, graph_.node(node).inputs);
  const Shape& from = graph_.shape(input);
  const Shape& to = graph_.shape(graph_.output(node));
  const std::int64_t place = std::ssize(from) + *own;
  if (is_reshape(op)) return axis_after_reshape(from, *own, to);
  if (is<Transpose>(op))
    return static_cast<std::int64_t>(inverse(permutation_of(graph_, node))[place]) - std::ssize(to);
  if (const auto* reduce = std::get_if<Reduce>(&op))
    return axis_after_reduce(*reduce, operands, *own);
  if (is<MaxPool, AveragePool, GlobalAveragePool, GlobalMaxPool>(op) && place != 1)
    return std::nullopt;
  if (is<Pad>(op) && pads_of(operands)[place].before != 0) return std::nullopt;
  if (is<Resize>(op) && !resize_of(std::get<Resize>(op), operands)[place].is_unchanged())
    return std::nullopt;
  return extent_at(to, *own) == extent_at(from, *own) ? own : std::nullopt;
}

void ChannelMap::start_channels(ValueId value, ChannelAxis axis) {
  if (!axis) return;
  Tracked& tracked = values_[index_of(value)] = {axis};
  std::vector<std::size_t>& parents = channel_sets_.parents;
  for (std::int64_t i = 0; i < extent_at(graph_.shape(value), *axis); ++i)
    tracked.channels.push_back(parents.emplace_back(parents.size()));
}

}  // namespace qfuse::quantizer
