#include "plan/lower/drafts.h"

#include <algorithm>
#include <iterator>
#include <unordered_set>
#include <utility>

#include "core/elements.h"
#include "core/format.h"
#include "core/math.h"
#include "plan/lower/frame.h"
#include "plan/lower/parameters.h"
#include "plan/lower/phases.h"

namespace qfuse::plan {
namespace {

using graph::index_of;
using graph::NodeId;
using graph::ValueId;

View named(View view, std::string value) {
  view.value = std::move(value);
  return view;
}

bool layers_can_hold(DType type) { return is_half_or_single(type) || is_quantized(type); }

bool has_exact_source(const Stage& stage) {
  if (const auto* pooling = std::get_if<Pooling>(&stage.operation))
    return pooling->kind == Pooling::Kind::max;
  if (const auto* resampling = std::get_if<Resampling>(&stage.operation))
    return !resampling->interpolates();
  if (const auto* reduction = std::get_if<Reduction>(&stage.operation)) return reduction->picks();
  return std::holds_alternative<Pointwise>(stage.operation) ||
         std::holds_alternative<Gather>(stage.operation) ||
         std::holds_alternative<Ranking>(stage.operation);
}

}  // namespace

Drafts::Drafts(const graph::Graph& graph, const graph::Graph& imported, std::vector<NodeId> order,
               const Options& options, graph::Remarks& remarks)
    : graph_(graph),
      imported_(imported),
      order_(std::move(order)),
      options_(options),
      working_types_(graph, order_, options),
      remarks_(remarks),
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
  for (const NodeId node : order_) record_derivation(node);
  for (const graph::Port& output : graph.outputs()) ++slot(output.value).consumers;

  for (const graph::Port& input : graph.inputs()) {
    const Port& port = plan_.inputs.emplace_back(add_port(input.value, Buffer::Role::input));
    slot(input.value).dense = View{port.buffer, port.type};
  }
}

Draft& Drafts::open(Stage stage, ValueId input, const Axes& frame) {
  const EpilogueBuilder epilogue(has_exact_source(stage));
  stage.head = stage.name;
  Draft& draft = drafts_.emplace_back(Draft{std::move(stage), frame, epilogue, drafts_.size()});
  draft.reads.push_back(root(input));
  return draft;
}

Formula Drafts::load(Draft& draft, ValueId value, View view) {
  if (graph_.is_run_time(value)) draft.reads.push_back(root(value));
  const auto operand = static_cast<std::int32_t>(draft.stage.operands.size());
  return draft.epilogue.load(operand, draft.stage.operands.emplace_back(std::move(view)).type);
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
  if (std::optional<View> part = read_slice(value, frame)) return *part;
  if (place.home && !place.prefers_dense && same_channels(place.home->frame, frame))
    return read_from_home(value, frame);
  return read_dense(value, frame);
}

View Drafts::read_pitched(ValueId value, const Axes& frame) {
  const auto suits = [&](const View& view) {
    const std::int64_t granule = kPitchAlignment / size_of(view.type);
    return view.extent == frame && view.type == arena_type(value) && view.has_pixel_pitch() &&
           view.pixel_pitch() % granule == 0 && view.offset % granule == 0;
  };
  Slot& place = slot(value);
  if (place.in_place && suits(*place.in_place)) return read(value, frame);
  if (const std::optional<View> part = read_slice(value, frame); part && suits(*part))
    return named(reframed(*part, frame), part->value);
  if (place.home && same_channels(place.home->frame, frame)) return read_from_home(value, frame);
  for (const View& earlier : place.copies)
    if (same_channels(earlier.extent, frame))
      return named(reframed(earlier, frame), checkable_name(value));

  const View pitched = new_pitched(value, frame);
  if (!pending_transpose(value) || !write(value, Layout::of(pitched))) {
    const View source = read_dense(value, frame);
    if (plan_.buffers[source.buffer].role == Buffer::Role::arena && suits(source))
      return named(reframed(source, frame), source.value);
    copy(formatted("{} to channels last", graph_.name(value)), value, source, pitched);
  }
  return place.copies.emplace_back(pitched);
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
  drop_unread_outputs();
  for (Draft& draft : drafts_) {
    if (draft.results.empty()) continue;
    draft.stage.epilogue = draft.epilogue.finish(draft.results);
    draft.stage.nodes = covered_nodes(draft);
    if (draft.stands_for) remark_on_standby(draft);
    if (draft.is_transposed)
      std::ranges::move(phases_of(draft.stage), std::back_inserter(plan_.layers));
    else
      plan_.layers.emplace_back(std::move(draft.stage));
  }
  return std::move(plan_);
}

void Drafts::drop_unread_outputs() {
  std::vector<bool> is_read(plan_.buffers.size());
  for (auto draft = drafts_.rbegin(); draft != drafts_.rend(); ++draft) {
    std::vector<View>& outputs = draft->stage.outputs;
    for (std::ptrdiff_t i = std::ssize(outputs); i-- > 0;) {
      const BufferId buffer = outputs[i].buffer;
      if (is_read[buffer] || plan_.buffers[buffer].role != Buffer::Role::arena) continue;
      outputs.erase(outputs.begin() + i);
      draft->results.erase(draft->results.begin() + i);
    }
    if (outputs.empty()) continue;
    is_read[draft->stage.input.buffer] = true;
    for (const View& operand : draft->stage.operands) is_read[operand.buffer] = true;
  }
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

BufferId Drafts::add_buffer(Buffer::Role role, std::int64_t bytes) {
  plan_.buffers.push_back({role, bytes});
  return static_cast<BufferId>(plan_.buffers.size() - 1);
}

Port Drafts::add_port(ValueId value, Buffer::Role role) {
  const graph::Value& port = graph_.value(value);
  Shape array = port.shape;
  if (const auto pitch = options_.output_pitches.find(port.name);
      pitch != options_.output_pitches.end())
    array.back() = pitch->second;
  return {port.name, port.type, array, add_buffer(role, element_count(array) * size_of(port.type))};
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

View Drafts::reframed(const View& view, const Axes& frame) {
  View result = View::channels_last(view.buffer, view.type, frame, view.pixel_pitch());
  result.offset = view.offset;
  return result;
}

View Drafts::pitched_place(ValueId value, const Axes& frame) {
  Slot& place = slot(value);
  if (!place.pitched) place.pitched = place_in_concat(value, frame);
  if (!place.pitched) place.pitched = new_pitched(value, frame);
  return *place.pitched;
}

View Drafts::read_in_shape(ValueId value) {
  const Shape& shape = graph_.shape(value);
  const Axes frame = frame_of(shape);
  const auto suits = [&](const View& view) {
    return view.extent.batch == frame.batch && Layout::of(view).reshaped(shape);
  };
  const Slot& place = slot(value);
  if (place.in_place && suits(*place.in_place)) return read(value, place.in_place->extent);
  if (!place.home) return read_dense(value, frame);
  const Axes& own = place.home->frame;
  if (const std::optional<View> part = read_slice(value, own); part && suits(*part)) return *part;
  // What suits this pitch suits any.
  if (!place.prefers_dense && suits(View::channels_last(0, DType::f32, own, own.channels + 1)))
    return read_from_home(value, own);
  return read_dense(value, frame);
}

View Drafts::read_from_home(ValueId value, const Axes& frame) {
  Slot& place = slot(value);
  const View pitched = named(pitched_place(root(value), place.home->frame), checkable_name(value));
  if (!std::exchange(place.pitched_is_written, true)) {
    if (place.arranged_by)
      write(value, Layout::of(pitched));
    else
      store(value, pitched);
  }
  return named(reframed(pitched, frame), pitched.value);
}

View Drafts::read_dense(ValueId value, const Axes& frame) {
  Slot& place = slot(value);
  if (!place.dense && graph_.is_run_time(value)) {
    place.dense = new_dense(arena_type(value), frame_of(graph_.shape(value)));
    write(value, Layout::of(*place.dense));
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

bool Drafts::write(ValueId value, const Layout& to, Route route) {
  for (ValueId alias = value; alias != root(value); alias = graph_.input(route.back(), 0))
    route.push_back(*graph_.producer(alias));
  Slot& place = slot(value);
  const std::optional<NodeId> transpose = pending_transpose(value);
  const std::optional<NodeId> node = transpose ? transpose : place.arranged_by;
  if (const auto own = node ? to.reshaped(graph_.shape(root(value))) : std::nullopt) {
    route.push_back(*node);
    if (transpose) {
      derive_origin(*node, value);
      const graph::Permutation back = graph::inverse(graph::permutation_of(graph_, *node));
      return write(graph_.input(*node, 0), own->permuted(back), route);
    }
    if (arranged_by<graph::Concat>(value)
            ? write_parts(*node, *own, route)
            : !place.factors.empty() && write_repeats(*node, *own, route)) {
      place.written.emplace(to.buffer, to.offset);
      return true;
    }
  }
  const std::optional<View> view = place.home ? to.under(place.home->frame) : std::nullopt;
  if (view) store(value, named(*view, checkable_name(value)), route);
  return view.has_value();
}

void Drafts::store(ValueId value, View destination, const Route& route) {
  Slot& place = slot(value);
  Draft& draft = *place.home;
  draft.placing.insert(draft.placing.end(), route.begin(), route.end());
  place.written.emplace(destination.buffer, destination.offset);
  if (add_output(draft, std::move(destination), draft.epilogue.evaluate(place.formula)))
    draft.writes.push_back(root(value));
}

bool Drafts::add_output(Draft& draft, View destination, Register result) {
  const auto is_there = [&](const View& view) {
    return view.buffer == destination.buffer && view.offset == destination.offset;
  };
  if (std::ranges::any_of(draft.stage.outputs, is_there)) return false;
  draft.stage.outputs.push_back(std::move(destination));
  draft.results.push_back(result);
  if (draft.find_input) std::exchange(draft.find_input, {})(draft.stage);
  return true;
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

void Drafts::write_output(ValueId value) {
  const Port port = plan_.outputs.emplace_back(add_port(value, Buffer::Role::output));
  if (element_count(port.shape) == 0) return;
  Layout place = Layout::dense(port.buffer, port.type, port.shape);
  place.shape = graph_.shape(value);
  if (write(value, place)) return;

  View source = read_dense(value, frame_of(place.shape));
  if (!layers_can_hold(port.type)) {
    Axes bytes = source.extent;
    bytes.spatial[2] *= size_of(port.type);
    source = View::channels_first(source.buffer, DType::u8, bytes);
  }
  View destination = source;
  destination.buffer = port.buffer;
  if (place.shape != port.shape) destination.stride = place.under(source.extent)->stride;
  Draft& draft = copy(formatted("copy to {}", port.name), value, source, destination);
  draft.writes = {value};
  if (!graph_.is_run_time(value)) draft.reads.clear();
}

void Drafts::record_derivation(NodeId node) {
  const graph::Op& op = graph_.node(node).op;
  const ValueId result = graph_.output(node);
  if (!graph_.is_run_time(result) || is_checkable(graph_.name(result)) || graph::is_reshape(op) ||
      graph::is<graph::Transpose>(op) || graph::has_weights(op))
    return;
  Derivation derivation{op};
  for (const ValueId input : graph_.node(node).inputs)
    derivation.inputs.push_back(graph_.is_run_time(input)
                                    ? Derivation::Input{checkable_name(input), graph_.shape(input)}
                                    : Derivation::Input{.constant = constant_value(graph_, input)});
  plan_.derivations.emplace(graph_.name(result), std::move(derivation));
}

std::vector<std::string> Drafts::covered_nodes(const Draft& draft) const {
  std::vector<NodeId> nodes = draft.placing;
  std::unordered_set<ValueId> seen;
  for (ValueId value : draft.reads) {
    // Whoever reads a Slice in place does its work.
    while (arranged_by<graph::Slice>(value) &&
           (home(value) == &draft || home(value)->results.empty()))
      value = root(graph_.input(*slot(value).arranged_by, 0));
    seen.insert(value);
  }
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
