#include "plan/lowering/drafts.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "core/elements.h"
#include "core/format.h"
#include "core/math.h"
#include "plan/lowering/frame.h"
#include "plan/lowering/parameters.h"

namespace qfuse::plan {
namespace {

using graph::index_of;
using graph::NodeId;
using graph::ValueId;

/// What the GPU's vector loads and tensor maps need.
constexpr std::int64_t kPitchAlignment = 16;

View named(View view, std::string value) {
  view.value = std::move(value);
  return view;
}

/// `view` under a frame with the same channels.
View reframed(const View& view, const Axes& frame) {
  return View::channels_last(view.buffer, view.type, frame, view.pixel_pitch());
}

bool is_pitched(const View& view) {
  return view.has_pixel_pitch() && view.pixel_pitch() * size_of(view.type) % kPitchAlignment == 0;
}

bool layers_can_hold(DType type) {
  return type == DType::f32 || type == DType::f16 || is_integer_code(type);
}

bool has_exact_source(const Layer& layer) {
  if (const auto* pooling = std::get_if<Pooling>(&layer.operation))
    return pooling->kind == Pooling::Kind::max;
  if (const auto* reduction = std::get_if<Reduction>(&layer.operation)) return reduction->picks();
  return std::holds_alternative<Pointwise>(layer.operation) ||
         std::holds_alternative<Gather>(layer.operation) ||
         std::holds_alternative<Ranking>(layer.operation);
}

}  // namespace

Drafts::Drafts(const graph::Graph& graph, const graph::Graph& imported, std::vector<NodeId> order,
               const Options& options)
    : graph_(graph),
      imported_(imported),
      order_(std::move(order)),
      fp16_(options.fp16),
      roots_(graph.value_limit()),
      ranks_(graph.node_limit()),
      slots_(graph.value_limit()) {
  for (std::size_t i = 0; i < roots_.size(); ++i) roots_[i] = static_cast<ValueId>(i);
  for (std::size_t rank = 0; rank < order_.size(); ++rank) {
    const graph::Node& node = graph.node(order_[rank]);
    ranks_[index_of(order_[rank])] = rank;
    if (graph::is_reshape(node.op))
      roots_[index_of(node.outputs.front())] = root(node.inputs.front());
    else
      for (const ValueId input : node.inputs) ++slot(input).consumers;
  }
  for (const NodeId node : order_)
    if (const graph::Value& result = graph.value(graph.output(node)); result.origin)
      plan_.origins.emplace(result.name, *result.origin);
  for (const graph::Port& output : graph.outputs()) ++slot(output.value).consumers;

  for (const graph::Port& input : graph.inputs()) {
    const Port& port = plan_.inputs.emplace_back(add_port(input.value, Buffer::Role::input));
    slot(input.value).dense = View{port.buffer, port.type};
  }
}

Draft& Drafts::open(Layer layer, ValueId input, const Axes& frame) {
  const EpilogueBuilder epilogue(has_exact_source(layer));
  Draft& draft = drafts_.emplace_back(Draft{std::move(layer), frame, epilogue, drafts_.size()});
  draft.reads.push_back(root(input));
  return draft;
}

Formula Drafts::load(Draft& draft, ValueId value, View view) {
  if (graph_.is_run_time(value)) draft.reads.push_back(root(value));
  const auto operand = static_cast<std::int32_t>(draft.layer.operands.size());
  return draft.epilogue.load(operand, draft.layer.operands.emplace_back(std::move(view)).type);
}

void Drafts::define(ValueId value, Draft& home, const Formula& formula) {
  Slot& place = slot(value);
  place.home = &home;
  place.formula = place.consumers > 1 ? home.epilogue.share(formula) : formula;
}

View Drafts::read(ValueId value, const Axes& frame) {
  Slot& place = slot(value);
  if (place.in_place && place.in_place->extent == frame)
    return named(*place.in_place, checkable_name(value));
  if (place.home && same_channels(place.home->frame, frame)) return read_from_home(value, frame);
  return read_dense(value, frame);
}

View Drafts::read_pitched(ValueId value, const Axes& frame) {
  Slot& place = slot(value);
  if (place.in_place && place.in_place->extent == frame &&
      place.in_place->type == arena_type(value) && is_pitched(*place.in_place))
    return read(value, frame);
  if (place.home && same_channels(place.home->frame, frame)) return read_from_home(value, frame);
  for (const View& earlier : place.copies)
    if (same_channels(earlier.extent, frame))
      return named(reframed(earlier, frame), checkable_name(value));

  const View source = read_dense(value, frame);
  if (plan_.buffers[source.buffer].role == Buffer::Role::arena && is_pitched(source))
    return named(reframed(source, frame), source.value);
  place.copies.push_back(new_pitched(value, frame));
  copy(formatted("{} to channels last", graph_.name(value)), value, source, place.copies.back());
  return place.copies.back();
}

View Drafts::read_broadcast(ValueId value, const Shape& shape, const Axes& frame) {
  const std::int64_t elements = element_count(graph_.shape(value));
  const bool is_constant = !graph_.is_run_time(value);
  if (!is_constant && elements == element_count(shape)) return read(value, frame);

  const std::optional<Axes> strides = broadcast_strides(graph_.shape(value), shape, frame);
  if (!strides) return expand(value, shape, frame);
  View view = read_dense(value, frame);
  view.stride = *strides;
  // A plan made for one sample may run several.
  if (!is_constant && frame.batch == 1) view.stride.batch = elements;
  return view;
}

Plan Drafts::finish() {
  for (const graph::Port& output : graph_.outputs()) write_output(output.value);
  for (Draft& draft : drafts_) {
    if (draft.results.empty()) continue;
    draft.layer.epilogue = draft.epilogue.finish(draft.results);
    draft.layer.nodes = covered_nodes(draft);
    plan_.layers.push_back(std::move(draft.layer));
  }
  return std::move(plan_);
}

bool Drafts::is_checkable(const std::string& name) const {
  return imported_.find_value(name) || plan_.origins.contains(name);
}

std::string Drafts::checkable_name(ValueId value) const {
  // A Quantize or Dequantize that moved across reshapes leaves the imported name on one side only.
  while (value != root(value) && !is_checkable(graph_.name(value)))
    value = graph_.input(*graph_.producer(value), 0);
  return graph_.name(value);
}

DType Drafts::arena_type(ValueId value) const {
  return fp16_ && graph_.type(value) == DType::f32 ? DType::f16 : graph_.type(value);
}

BufferId Drafts::add_buffer(Buffer::Role role, std::int64_t bytes) {
  plan_.buffers.push_back({role, bytes});
  return static_cast<BufferId>(plan_.buffers.size() - 1);
}

Port Drafts::add_port(ValueId value, Buffer::Role role) {
  const graph::Value& port = graph_.value(value);
  return {port.name, port.type, port.shape,
          add_buffer(role, element_count(port.shape) * size_of(port.type))};
}

View Drafts::new_dense(DType type, const Axes& frame) {
  View view = View::channels_first(0, type, frame);
  view.buffer = add_buffer(Buffer::Role::arena, frame.batch * view.stride.batch * size_of(type));
  return view;
}

View Drafts::new_pitched(ValueId value, const Axes& frame) {
  const DType type = arena_type(value);
  const std::int64_t pitch = round_up(frame.channels, kPitchAlignment / size_of(type));
  View view = View::channels_last(0, type, frame, pitch);
  view.buffer = add_buffer(Buffer::Role::arena, frame.batch * view.stride.batch * size_of(type));
  return named(view, checkable_name(value));
}

View Drafts::read_from_home(ValueId value, const Axes& frame) {
  Slot& place = slot(value);
  if (!place.pitched) {
    place.pitched = new_pitched(value, place.home->frame);
    store(root(value), *place.pitched);
  }
  return named(reframed(*place.pitched, frame), checkable_name(value));
}

View Drafts::read_dense(ValueId value, const Axes& frame) {
  Slot& place = slot(value);
  if (!place.dense && graph_.is_run_time(value)) {
    place.dense = new_dense(arena_type(value), frame_of(graph_.shape(value)));
    store_dense(value, place.dense->buffer, place.dense->type);
  } else if (!place.dense) {
    const Tensor content = constant_value(graph_, value);
    place.dense =
        View{add_buffer(Buffer::Role::constant, std::ssize(content.bytes())), content.type()};
    plan_.buffers.back().content = content;
  }
  return named(View::channels_first(place.dense->buffer, place.dense->type, frame),
               checkable_name(value));
}

/// Broadcasts one axis at a time, which a view can always express.
View Drafts::expand(ValueId value, const Shape& shape, const Axes& frame) {
  Shape reached = with_rank(graph_.shape(value), shape.size());
  View last = read_dense(value, frame);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (reached[axis] == shape[axis]) continue;
    const Shape before = reached;
    reached[axis] = shape[axis];
    const Axes along = frame_along(reached, axis);
    View source = last;
    source.extent = along;
    source.stride = *broadcast_strides(before, reached, along);
    if (along.batch == 1) source.stride.batch = element_count(before);
    last = new_dense(source.type, along);
    copy(formatted("{} broadcast along axis {}", graph_.name(value), axis), value, source, last);
  }
  return View::channels_first(last.buffer, last.type, frame);
}

void Drafts::store(ValueId value, View destination) {
  Slot& place = slot(value);
  place.home->layer.outputs.push_back(std::move(destination));
  place.home->results.push_back(place.home->epilogue.evaluate(place.formula));
  place.home->writes.push_back(value);
}

Draft& Drafts::copy(std::string name, ValueId value, View source, View destination) {
  const Axes frame = source.extent;
  Draft& draft = open({.name = std::move(name),
                       .operation = Pointwise{},
                       .input = std::move(source),
                       .outputs = {std::move(destination)}},
                      value, frame);
  draft.results = {0};
  return draft;
}

void Drafts::store_dense(ValueId value, BufferId buffer, DType type) {
  if (const Draft* home = slot(value).home)
    return store(value,
                 named(View::channels_first(buffer, type, home->frame), checkable_name(value)));

  const NodeId node = *pending_transpose(value);
  const ValueId input = graph_.input(node, 0);
  derive_origin(node, value);
  store(input, named(*transposing_store(node, buffer, type), checkable_name(input)));
  slot(input).home->writes.push_back(value);
}

void Drafts::write_output(ValueId value) {
  const Port port = plan_.outputs.emplace_back(add_port(value, Buffer::Role::output));
  if (slot(value).home || pending_transpose(value))
    return store_dense(value, port.buffer, port.type);
  if (element_count(port.shape) == 0) return;

  View source = read_dense(value, frame_of(port.shape));
  if (!layers_can_hold(port.type)) {
    Axes bytes = source.extent;
    bytes.spatial[2] *= size_of(port.type);
    source = View::channels_first(source.buffer, DType::u8, bytes);
  }
  View destination = source;
  destination.buffer = port.buffer;
  Draft& draft = copy(formatted("copy to {}", port.name), value, source, destination);
  draft.writes = {value};
  if (!graph_.is_run_time(value)) draft.reads.clear();
}

std::vector<std::string> Drafts::covered_nodes(const Draft& draft) const {
  std::vector<NodeId> nodes;
  std::unordered_set<ValueId> seen(draft.reads.begin(), draft.reads.end());
  // Whoever reads a model input in place does the Transpose's work.
  std::erase_if(seen, [&](ValueId value) {
    return slot(value).in_place && slot(value).home->results.empty();
  });
  std::vector<ValueId> pending = draft.writes;
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    const std::optional<NodeId> node = graph_.producer(value);
    if (!seen.insert(value).second || !node) continue;
    nodes.push_back(*node);
    const std::vector<ValueId>& inputs = graph_.node(*node).inputs;
    pending.insert(pending.end(), inputs.begin(), inputs.end());
  }
  std::ranges::sort(nodes, {}, [&](NodeId node) { return ranks_[index_of(node)]; });

  std::vector<std::string> names;
  std::unordered_set<std::string_view> listed;
  const auto list = [&](const std::string& name) {
    if (listed.insert(name).second) names.push_back(name);
  };
  for (const NodeId node : nodes) {
    std::ranges::for_each(graph_.node(node).absorbed, list);
    list(graph_.node(node).name);
  }
  return names;
}

}  // namespace qfuse::plan
