// The members of Placer for nodes that only say where elements lie: Concat, Slice and upsampling.

#include <algorithm>
#include <utility>

#include "core/format.h"
#include "graph/movement.h"
#include "plan/lower/placer.h"

namespace qfuse::plan {
namespace {

using graph::NodeId;
using graph::ValueId;

/// Bounds a kernel's size and arguments. It lets a 3D upsampling by two through.
constexpr std::int64_t kMostStores = 12;

std::size_t joined_axis(const graph::Graph& graph, NodeId concat) {
  return graph::resolve_axis(graph.op<graph::Concat>(concat).axis,
                             graph.shape(graph.output(concat)).size());
}

/// A frame that has the Concat's axis for one of its own.
Axes frame_for(const Shape& shape, std::size_t axis) {
  return shape.size() <= kViewRank ? frame_of(shape) : frame_around(shape, axis);
}

std::vector<graph::SliceAxis> cuts_of(const graph::Graph& graph, NodeId slice) {
  return graph::slice_of(graph::Slice{}, graph::operands_of(graph, graph.node(slice).inputs));
}

bool joins_channels(const graph::Graph& graph, NodeId node) {
  return graph::is<graph::Concat>(graph.node(node).op) && joined_axis(graph, node) == 1 &&
         graph.shape(graph.output(node)).size() <= kViewRank;
}

/// The channel at which `parts` follow each other among the inputs of `concat`, if they do.
std::optional<std::int64_t> first_channel(const graph::Graph& graph, NodeId concat,
                                          const std::vector<ValueId>& parts) {
  const std::vector<ValueId>& inputs = graph.node(concat).inputs;
  const auto found = std::search(inputs.begin(), inputs.end(), parts.begin(), parts.end());
  if (found == inputs.end()) return std::nullopt;
  std::int64_t channel = 0;
  for (auto before = inputs.begin(); before != found; ++before) channel += graph.shape(*before)[1];
  return channel;
}

/// Whether the value, or what Q and DQ make of it, has its place in a Concat or a model output.
bool is_passed_on(const graph::Graph& graph, ValueId value) {
  return graph.is_output(value) || std::ranges::any_of(graph.uses(value), [&](const auto& use) {
           const graph::Op& op = graph.node(use.node).op;
           return graph::is<graph::Concat>(op) ||
                  (graph::is<graph::Quantize, graph::Dequantize>(op) &&
                   is_passed_on(graph, graph.output(use.node)));
         });
}

}  // namespace

Draft& Placer::open_copier(NodeId node, ValueId value, const Axes& frame) {
  return drafts_.open_standby(node, Pointwise{}, value, frame,
                              [=, this](Stage& stage) { stage.input = read(value, frame); });
}

void Placer::arrange(NodeId node, Draft& standby) {
  drafts_.define(graph_.output(node), standby, standby.epilogue.source());
  slot(graph_.output(node)).arranged_by = node;
  standby.stands_for = node;
}

void Placer::concat(NodeId node) {
  const ValueId result = graph_.output(node);
  const std::size_t axis = joined_axis(graph_, node);
  bool prefers_dense = graph_.shape(result).size() > kViewRank;
  for (const ValueId part : graph_.node(node).inputs) {
    const Axes frame = frame_for(graph_.shape(part), axis);
    prefers_dense = prefers_dense || pending_transpose(part) || slot(part).prefers_dense ||
                    (home(part) && !same_channels(home(part)->frame, frame));
    // Concats that share a buffer share their copies, so the first to need one opens it.
    Draft*& copier = copiers_[{part, frame.spatial[1]}];
    if (copier) continue;
    copier = &open_copier(node, part, frame);
    copier->stage.name = formatted("{} into {}", graph_.name(part), graph_.node(node).name);
    if (!graph_.is_run_time(part)) copier->reads.clear();
  }
  arrange(node, open_copier(node, result, frame_for(graph_.shape(result), axis)));
  slot(result).prefers_dense = prefers_dense;
}

bool Placer::slice(NodeId node) {
  const ValueId result = graph_.output(node);
  const Shape& shape = graph_.shape(result);
  const auto runs_backwards = [](const graph::SliceAxis& cut) { return cut.step < 0; };
  if (shape.size() > kViewRank || std::ranges::any_of(cuts_of(graph_, node), runs_backwards))
    return false;
  arrange(node, open_copier(node, result, frame_of(shape)));
  return true;
}

void Placer::upsample(NodeId node, Resampling operation, Shape factors, FindInput find_input) {
  const ValueId result = graph_.output(node);
  arrange(node, drafts_.open_standby(node, std::move(operation), graph_.input(node, 0),
                                     frame_of(graph_.shape(result)), std::move(find_input)));
  slot(result).factors = std::move(factors);
}

std::optional<View> Placer::read_slice(ValueId value, const Axes& frame) {
  if (!arranged_by<graph::Slice>(value)) return std::nullopt;
  const NodeId node = *slot(value).arranged_by;
  const ValueId input = graph_.input(node, 0);
  Layout layout = *Layout::of(read_in_shape(input)).reshaped(graph_.shape(input));
  const std::vector<graph::SliceAxis> cuts = cuts_of(graph_, node);
  for (std::size_t axis = 0; axis < cuts.size(); ++axis)
    layout = layout.sliced(axis, cuts[axis].start, cuts[axis].output, cuts[axis].step);
  std::optional<View> view = layout.under(frame);
  if (view) view->value = names_.of(value);
  return view;
}

std::optional<View> Placer::place_in_concat(ValueId value, const Axes& frame) {
  if (!same_channels(frame, frame_of(graph_.shape(value)))) return std::nullopt;
  // In a dense block, each Concat lists the inputs of the one before it, and one more.
  std::vector<std::vector<ValueId>> spellings{{value}};
  if (const auto own = graph_.producer(value); own && joins_channels(graph_, *own))
    spellings.push_back(graph_.node(*own).inputs);

  const std::int64_t granule = kPitchAlignment / size_of(arena_type(value));
  std::optional<ValueId> widest;
  std::int64_t channels = frame.channels;
  std::int64_t offset = 0;
  for (const std::vector<ValueId>& parts : spellings)
    for (const graph::Use use : graph_.uses(parts.front())) {
      const ValueId whole = graph_.output(use.node);
      if (!joins_channels(graph_, use.node) || graph_.use_count(whole) == 0 ||
          graph_.shape(whole)[1] <= channels || arena_type(whole) != arena_type(value))
        continue;
      const std::optional<std::int64_t> first = first_channel(graph_, use.node, parts);
      if (!first || *first % granule != 0) continue;
      widest = whole;
      channels = graph_.shape(whole)[1];
      offset = *first;
    }
  if (!widest) return std::nullopt;
  View view = pitched_place(*widest, frame_of(graph_.shape(*widest)));
  view.offset += offset;
  return reframed(view, frame);
}

bool Placer::has_room(ValueId value, std::int64_t stores) const {
  if (const std::optional<NodeId> transpose = pending_transpose(value))
    return has_room(graph_.input(*transpose, 0), stores);
  const Slot& place = slot(value);
  return home(value) &&
         std::max(std::ssize(home(value)->results), std::ssize(place.written)) + stores <=
             kMostStores;
}

bool Placer::write_parts(NodeId concat, const Layout& to, const Route& route) {
  if (!to.under(home(graph_.output(concat))->frame)) return false;
  const std::size_t axis = joined_axis(graph_, concat);
  std::int64_t start = 0;
  for (const ValueId part : graph_.node(concat).inputs) {
    const std::int64_t length = graph_.shape(part)[axis];
    const Layout place = to.sliced(axis, std::exchange(start, start + length), length);
    if (length == 0) continue;
    const bool is_there = slot(part).written.contains({place.buffer, place.offset});
    if (!(is_there || has_room(part, 1)) || !write(part, place, route))
      copy_part(concat, part, place, route);
  }
  return true;
}

void Placer::copy_part(NodeId concat, ValueId part, const Layout& to, const Route& route) {
  Draft& copier =
      *copiers_.at({part, frame_for(graph_.shape(part), joined_axis(graph_, concat)).spatial[1]});
  View destination = *to.under(copier.frame);
  destination.value = names_.of(part);
  copier.placing.insert(copier.placing.end(), route.begin(), route.end());
  if (!copier.add_output(std::move(destination), 0)) return;
  copier.writes.push_back(part);

  const auto because = [&](std::string_view reason, std::string remedy) {
    remarks_.missed({{graph_.node(concat).name},
                     formatted("'{}' is copied into {}: {}", graph_.name(part),
                               graph_.describe(concat), reason),
                     std::move(remedy)});
  };
  if (!graph_.is_run_time(part))
    because("it is a constant", "fold it into the bias of the layer that reads the Concat");
  else if (!home(part) && !pending_transpose(part))
    because("it is an input of the model, which no layer computes",
            "pass the concatenated tensor as one input");
  else if (!has_room(part, 1))
    because(formatted("a layer stores to at most {} places", kMostStores),
            "concatenate the earlier Concat instead of listing its inputs again");
  else
    because("a reshape in between regroups the axes of the layer that computes it",
            "concatenate before the reshape");
}

bool Placer::write_repeats(NodeId upsampling, const Layout& to, const Route& route) {
  const ValueId input = graph_.input(upsampling, 0);
  const Shape& factors = slot(graph_.output(upsampling)).factors;
  const std::int64_t repeats = element_count(factors);
  if (slot(graph_.output(upsampling)).written.contains({to.buffer, to.offset}))
    return slot(input).written.contains({to.buffer, to.offset});
  if (!has_room(input, repeats) || !slot(input).factors.empty()) return false;
  for (std::int64_t repeat = 0; repeat < repeats; ++repeat) {
    Layout place = to;
    std::int64_t rest = repeat;
    for (std::size_t axis = factors.size(); axis-- > 0; rest /= factors[axis])
      place = place.sliced(axis, rest % factors[axis], graph_.shape(input)[axis], factors[axis]);
    // All have the same strides, so only the first can fail.
    if (!write(input, place, route)) return false;
  }
  return true;
}

void Placer::remark_on_standby(const Draft& draft) const {
  const NodeId node = *draft.stands_for;
  const auto remark = [&](std::string_view what, std::string remedy) {
    remarks_.missed({{graph_.node(node).name},
                     formatted("{} {}", graph_.describe(node), what),
                     std::move(remedy)});
  };

  const graph::Op& op = graph_.node(node).op;
  if (draft.stage.epilogue.steps.size() > 1)
    remark("takes a layer for the elementwise nodes after it",
           "put them before it, where they join the layer that computes its input");
  else if (graph::is<graph::Concat>(op))
    remark("is copied: a reshape after it regroups its axis", "reshape its inputs instead");
  else if (graph::is<graph::Slice>(op) && is_passed_on(graph_, graph_.output(node)))
    remark("is copied into a Concat or an output of the model",
           "split the convolution that computes it, so that it can write that part there");
  else if (graph::is<graph::Slice>(op))
    remark(
        "is copied: its reader needs it in memory of its own, or is a convolution, which reads "
        "only runs of channels that start at a multiple of 16 bytes",
        "split channels at multiples of 16, or split the convolution that computes them");
  else
    remark(formatted("takes a layer: no layer before it can store each element {} times",
                     element_count(slot(graph_.output(node)).factors)),
           formatted("upsample the result of a convolution, to at most {} places", kMostStores));
}

}  // namespace qfuse::plan
