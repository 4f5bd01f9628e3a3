#include "plan/lower/placer.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/elements.h"
#include "core/error.h"
#include "core/format.h"
#include "core/math.h"
#include "plan/lower/frame.h"
#include "plan/lower/parameters.h"
#include "plan/lower/phases.h"

namespace qfuse::plan {
namespace {

using graph::NodeId;
using graph::ValueId;

View named(View view, std::string value) {
  view.value = std::move(value);
  return view;
}

bool layers_can_hold(DType type) { return is_half_or_single(type) || is_quantized(type); }

}  // namespace

Placer::Placer(const graph::Graph& graph, const graph::Graph& imported, Drafts& drafts,
               const Options& options, graph::Remarks& remarks, bool keeps_rows_first)
    : graph_(graph),
      drafts_(drafts),
      options_(options),
      working_types_(graph, drafts.order(), options),
      remarks_(remarks),
      keeps_rows_first_(keeps_rows_first),
      names_(graph, imported, drafts.order(), plan_),
      slots_(graph.value_limit()) {
  for (const graph::Port& input : graph.inputs()) {
    const Port& port = plan_.inputs.emplace_back(add_port(input.value, Buffer::Role::input));
    slot(input.value).dense = View{port.buffer, port.type};
  }
}

View Placer::read(ValueId value, const Axes& frame) {
  Slot& place = slot(value);
  if (std::optional<View> view = read_in_place(value, frame)) return *view;
  if (std::optional<View> part = read_slice(value, frame)) return *part;
  if (home(value) && !place.prefers_dense && same_channels(home(value)->frame, frame))
    return read_from_home(value, frame);
  return read_dense(value, frame);
}

View Placer::read_pitched(ValueId value, const Axes& frame) {
  const auto suits = [&](const View& view) {
    const std::int64_t granule = kPitchAlignment / size_of(view.type);
    return view.extent == frame && view.type == arena_type(value) && view.has_pixel_pitch() &&
           view.pixel_pitch() % granule == 0 && view.offset % granule == 0;
  };
  Slot& place = slot(value);
  if (const std::optional<View> view = read_in_place(value, frame); view && suits(*view))
    return *view;
  if (const std::optional<View> part = read_slice(value, frame); part && suits(*part))
    return named(reframed(*part, frame), part->value);
  if (home(value) && same_channels(home(value)->frame, frame)) return read_from_home(value, frame);
  for (const View& earlier : place.copies)
    if (same_channels(earlier.extent, frame))
      return named(reframed(earlier, frame), names_.of(value));

  const View pitched = named(place_for_copy(value, frame), names_.of(value));
  // A Slice that is copied anyway may as well go to its place at once.
  const bool is_copied = arranged_by<graph::Slice>(value) && !place.dense;
  if (!(pending_transpose(value) || is_copied) || !write(value, Layout::of(pitched))) {
    const View source = read_dense(value, frame);
    if (plan_.buffers[source.buffer].role == Buffer::Role::arena && suits(source))
      return named(reframed(source, frame), source.value);
    drafts_.copy(formatted("{} to channels last", graph_.name(value)), value, source, pitched);
  }
  return place.copies.emplace_back(pitched);
}

View Placer::read_broadcast(ValueId value, const Shape& shape, const Axes& frame) {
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

Plan Placer::finish() {
  for (const graph::Port& output : graph_.outputs()) write_output(output.value);
  drafts_.drop_unread_outputs(plan_.buffers);
  for (Draft& draft : drafts_.all()) {
    if (draft.results.empty()) continue;
    draft.stage.epilogue = draft.epilogue.finish(draft.results);
    draft.stage.nodes = drafts_.covered_nodes(draft, values_read(draft));
    if (draft.stands_for) remark_on_standby(draft);
    if (draft.remark) remarks_.missed(*draft.remark);
    if (draft.is_transposed)
      std::ranges::move(phases_of(draft.stage), std::back_inserter(plan_.layers));
    else
      plan_.layers.emplace_back(std::move(draft.stage));
  }
  return std::move(plan_);
}

std::unordered_set<ValueId> Placer::values_read(const Draft& draft) const {
  std::unordered_set<ValueId> seen;
  for (ValueId value : draft.reads) {
    // Whoever reads a Slice or a Transpose in place does its work.
    while ((arranged_by<graph::Slice>(value) || slot(value).in_place) &&
           (home(value)->results.empty() || (home(value) == &draft && !slot(value).in_place)))
      value = root(graph_.input(*graph_.producer(root(value)), 0));
    seen.insert(value);
  }
  return seen;
}

BufferId Placer::add_buffer(Buffer::Role role, std::int64_t bytes) {
  plan_.buffers.push_back({role, bytes});
  return static_cast<BufferId>(plan_.buffers.size() - 1);
}

Port Placer::add_port(ValueId value, Buffer::Role role) {
  const graph::Value& port = graph_.value(value);
  Shape array = port.shape;
  if (const auto pitch = options_.output_pitches.find(port.name);
      pitch != options_.output_pitches.end())
    array.back() = pitch->second;
  return {port.name, port.type, array, add_buffer(role, element_count(array) * size_of(port.type))};
}

View Placer::new_dense(DType type, const Axes& frame) {
  View view = View::channels_first(0, type, frame);
  view.buffer = add_buffer(Buffer::Role::arena, frame.batch * view.stride.batch * size_of(type));
  return view;
}

View Placer::new_pitched(ValueId value, const Axes& frame) {
  const DType type = arena_type(value);
  const std::int64_t pitch = round_up(frame.channels, kPitchAlignment / size_of(type));
  View view = View::channels_last(0, type, frame, pitch);
  view.buffer = add_buffer(Buffer::Role::arena, frame.batch * view.stride.batch * size_of(type));
  return named(view, names_.of(value));
}

View Placer::reframed(const View& view, const Axes& frame) {
  View result = View::channels_last(view.buffer, view.type, frame, view.pixel_pitch());
  result.offset = view.offset;
  return result;
}

View Placer::pitched_place(ValueId value, const Axes& frame) {
  Slot& place = slot(value);
  if (!place.pitched) place.pitched = place_in_concat(value, frame);
  // Dense rows that need no padding are channels last too.
  if (!place.pitched && place.dense && !place.arranged_by && volume(frame.spatial) == 1 &&
      frame.channels * size_of(place.dense->type) % kPitchAlignment == 0)
    place.pitched =
        View::channels_last(place.dense->buffer, place.dense->type, frame, frame.channels);
  if (!place.pitched) place.pitched = new_pitched(value, frame);
  return *place.pitched;
}

std::optional<View> Placer::read_in_place(ValueId value, const Axes& frame) const {
  std::optional<View> view = slot(value).in_place;
  if (!view) return std::nullopt;
  const bool is_own_frame = view->extent == frame;
  if (!is_own_frame) view = Layout::of(*view).under(frame);
  if (!view) return std::nullopt;
  // A copy of a model input would read it with the same strides, but several readers share one.
  const bool is_good = plan_.buffers[view->buffer].role == Buffer::Role::input
                           ? is_own_frame
                           : view->stride.channels == 1 && view->extent.channels > 1;
  return is_good ? std::optional(named(*view, names_.of(value))) : std::nullopt;
}

View Placer::read_in_shape(ValueId value) {
  const Shape& shape = graph_.shape(value);
  const Axes frame = frame_of(shape);
  const auto suits = [&](const View& view) {
    return view.extent.batch == frame.batch && Layout::of(view).reshaped(shape);
  };
  const Slot& place = slot(value);
  if (place.in_place && suits(*place.in_place)) return named(*place.in_place, names_.of(value));
  if (!home(value)) return read_dense(value, frame);
  const Axes& own = home(value)->frame;
  if (const std::optional<View> part = read_slice(value, own); part && suits(*part)) return *part;
  // What suits this pitch suits any.
  if (!place.prefers_dense && suits(View::channels_last(0, DType::f32, own, own.channels + 1)))
    return read_from_home(value, own);
  return read_dense(value, frame);
}

View Placer::read_from_home(ValueId value, const Axes& frame) {
  Slot& place = slot(value);
  const View pitched = named(pitched_place(root(value), home(value)->frame), names_.of(value));
  if (!std::exchange(place.pitched_is_written, true)) {
    if (place.arranged_by)
      write(value, Layout::of(pitched));
    else
      store(value, pitched);
  }
  return named(reframed(pitched, frame), pitched.value);
}

View Placer::read_dense(ValueId value, const Axes& frame) {
  Slot& place = slot(value);
  if (!place.dense && graph_.is_run_time(value)) {
    place.dense = new_dense(arena_type(value), frame_of(graph_.shape(value)));
    ensure(write(value, Layout::of(*place.dense)), "a value that is read densely can be stored so");
  } else if (!place.dense) {
    const Tensor content = constant_value(graph_, value);
    place.dense =
        View{add_buffer(Buffer::Role::constant, std::ssize(content.bytes())), content.type()};
    plan_.buffers.back().content = content;
  }
  return named(View::channels_first(place.dense->buffer, place.dense->type, frame),
               names_.of(value));
}

/// Broadcasts one axis at a time, which a view can always express.
View Placer::expand(ValueId value, const Shape& shape, const Axes& frame) {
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
    drafts_.copy(formatted("{} broadcast along axis {}", graph_.name(value), axis), value, source,
                 last);
  }
  return View::channels_first(last.buffer, last.type, frame);
}

bool Placer::write(ValueId value, const Layout& to, Route route) {
  for (ValueId alias = value; alias != root(value); alias = graph_.input(route.back(), 0))
    route.push_back(*graph_.producer(alias));
  Slot& place = slot(value);
  const std::optional<NodeId> transpose =
      can_store_past_transpose(value, to) ? graph_.producer(root(value)) : pending_transpose(value);
  const std::optional<NodeId> node = transpose ? transpose : place.arranged_by;
  if (const auto own = node ? to.reshaped(graph_.shape(root(value))) : std::nullopt) {
    route.push_back(*node);
    if (transpose) {
      names_.derive_origin(*node, value);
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
  const std::optional<View> view = home(value) ? to.under(home(value)->frame) : std::nullopt;
  if (!view) return false;
  const auto is_concat = [&](NodeId id) { return graph::is<graph::Concat>(graph_.node(id).op); };
  if (keeps_rows_first_ && std::ranges::any_of(route, is_concat) && view->extent.batch > 1 &&
      view->extent.batch * view->stride.batch * size_of(to.type) != plan_.buffers[to.buffer].bytes)
    return false;
  store(value, named(*view, names_.of(value)), route);
  return true;
}

void Placer::store(ValueId value, View destination, const Route& route) {
  Slot& place = slot(value);
  Draft& draft = *home(value);
  draft.placing.insert(draft.placing.end(), route.begin(), route.end());
  place.written.emplace(destination.buffer, destination.offset);
  if (draft.add_output(std::move(destination), drafts_.evaluate(value)))
    draft.writes.push_back(root(value));
}

void Placer::write_output(ValueId value) {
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
  Draft& draft = drafts_.copy(formatted("copy to {}", port.name), value, source, destination);
  draft.writes = {value};
  if (!graph_.is_run_time(value)) draft.reads.clear();
}

}  // namespace qfuse::plan
