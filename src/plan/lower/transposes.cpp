// The members of Placer that lower a Transpose.

#include <algorithm>

#include "core/format.h"
#include "graph/permutation.h"
#include "graph/reshapes.h"
#include "plan/lower/elementwise.h"
#include "plan/lower/frame.h"
#include "plan/lower/placer.h"
#include "plan/lower/resampling.h"

namespace qfuse::plan {
namespace {

using graph::NodeId;
using graph::Permutation;
using graph::ValueId;

/// The frame of the image that a sole reshape makes of a Transpose's result, as in DepthToSpace or
/// a channel shuffle, if its channels or its rank are new.
std::optional<Axes> frame_after_reshape(const graph::Graph& graph, ValueId result) {
  if (graph.use_count(result) != 1) return std::nullopt;
  const NodeId reader = graph.uses(result).front().node;
  const Shape& from = graph.shape(result);
  const Shape& to = graph.shape(graph.output(reader));
  if (!graph::is_reshape(graph.node(reader).op) || to.size() < 4 || to.front() != from.front() ||
      !axes_nest(from, to) || (from.size() <= kViewRank && from[1] == to[1]))
    return std::nullopt;
  return frame_of(to);
}

/// How its readers will ask for a Transpose's result.
Layout layout_wanted(const graph::Graph& graph, ValueId result) {
  const Shape& shape = graph.shape(result);
  const auto is_conv_of_its_channels = [&](NodeId reader) {
    const Shape& image = graph.shape(graph.input(reader, 0));
    return graph::is<graph::Conv>(graph.node(reader).op) &&
           same_channels(frame_of(image), frame_of(shape));
  };
  if (graph::is_model_output(graph, result) || shape.size() < 3 ||
      !std::ranges::all_of(graph::readers_past_reshapes(graph, result), is_conv_of_its_channels))
    return Layout::dense(0, graph.type(result), shape);
  // What suits this pitch suits any.
  const View pitched = View::channels_last(0, graph.type(result), frame_of(shape), shape[1] + 1);
  return Layout::of(pitched).reshaped(shape).value();
}

bool has_rows_outermost(const View& view) {
  for (Axis axis = kChannelAxis; axis < kAxisCount; ++axis)
    if (along(view.extent, axis) > 1 && along(view.stride, axis) > view.stride.batch) return false;
  return true;
}

}  // namespace

void Placer::transpose(NodeId node) {
  const ValueId result = graph_.output(node);
  std::optional<graph::Remark> remark;
  const Draft* writer = home(graph_.input(node, 0));
  // Left to its store, the Transpose before this one would have to run after all.
  const std::optional<View>& earlier = slot(graph_.input(node, 0)).in_place;
  if (writer && !(earlier && plan_.buffers[earlier->buffer].role == Buffer::Role::arena)) {
    const auto decline = [&](std::string_view reason, std::string_view remedy) {
      remark = {{graph_.node(node).name},
                formatted("{} is not fused into '{}': {}", graph_.describe(node),
                          writer->stage.name, reason),
                std::string(remedy)};
    };
    const Layout stored = layout_wanted(graph_, result);
    // A layer that such an operator joins may well run before the one that would do the store.
    const auto joins = [&](NodeId reader) { return has_several_sides(graph_.node(reader).op); };
    const std::optional<View> view =
        stored.permuted(graph::inverse(graph::permutation_of(graph_, node))).under(writer->frame);
    if (view && keeps_rows_first_ && view->extent.batch > 1 && !has_rows_outermost(*view))
      decline("that would suit only a batch of one", "give the model a fixed batch size");
    else if (!view)
      decline("it splits one of that layer's axes",
              "none, unless the model can do without the reshape that splits it");
    else if (std::ranges::any_of(graph::readers_past_reshapes(graph_, result), joins))
      decline("an operator with two inputs reads its result",
              "apply that operator before the Transpose");
    else
      return;
  }

  names_.derive_origin(node, result);
  Axes frame = frame_of(graph_.shape(result));
  Stage stage = transposing_layer(node, frame);
  if (stage.as<Pointwise>() && (plan_.buffers[stage.input.buffer].role == Buffer::Role::input ||
                                stage.input.type == arena_type(result)))
    slot(result).in_place = stage.input;
  Draft& draft = drafts_.open(std::move(stage), graph_.input(node, 0), frame);
  draft.remark = std::move(remark);
  drafts_.define(result, draft, draft.epilogue.source());
}

void Placer::see_through_cast(NodeId node) {
  const ValueId input = graph_.input(node, 0);
  const ValueId result = graph_.output(node);
  if (graph_.type(input) != arena_type(result)) return;
  const bool is_cut = arranged_by<graph::Slice>(input);
  if (!slot(is_cut ? graph_.input(*slot(input).arranged_by, 0) : input).in_place) return;
  slot(result).in_place =
      is_cut ? read_slice(input, frame_of(graph_.shape(input))) : slot(input).in_place;
}

std::optional<NodeId> Placer::pending_transpose(ValueId value) const {
  if (home(value) || !graph_.is_run_time(value)) return std::nullopt;
  return graph_.producer<graph::Transpose>(root(value));
}

bool Placer::can_store_past_transpose(ValueId value, const Layout& to) const {
  const std::optional<NodeId> node = graph_.producer<graph::Transpose>(root(value));
  if (!node || !slot(value).in_place) return false;
  const ValueId input = graph_.input(*node, 0);
  const std::optional<Layout> own = to.reshaped(graph_.shape(root(value)));
  if (!own || !home(input) || slot(input).arranged_by || !has_room(input, 1)) return false;
  const std::optional<View> view =
      own->permuted(graph::inverse(graph::permutation_of(graph_, *node))).under(home(input)->frame);
  return view && view->has_pixel_pitch() && view->extent.channels > 1;
}

View Placer::place_for_copy(ValueId value, const Axes& frame) {
  const View fresh = new_pitched(value, frame);
  const std::optional<NodeId> node = pending_transpose(value);
  if (!node) return fresh;
  const ValueId input = graph_.input(*node, 0);
  const std::optional<Layout> own = Layout::of(fresh).reshaped(graph_.shape(root(value)));
  if (!own || !home(input) || slot(input).arranged_by || arena_type(input) != fresh.type)
    return fresh;
  const Axes& input_frame = home(input)->frame;
  const std::optional<View> stored =
      own->permuted(graph::inverse(graph::permutation_of(graph_, *node))).under(input_frame);
  if (!stored || !stored->has_pixel_pitch() || input_frame.channels != frame.channels) return fresh;
  const View shared = pitched_place(root(input), input_frame);
  return shared.pixel_pitch() == fresh.pixel_pitch() ? reframed(shared, frame) : fresh;
}

std::optional<View> Placer::store_heads_as_image(NodeId node) {
  const ValueId input = graph_.input(node, 0);
  const ValueId result = graph_.output(node);
  const std::optional<Axes> frame = frame_after_reshape(graph_, result);
  if (!frame || !home(input) || !home(input)->stage.as<Attention>() ||
      graph_.use_count(input) != 1 || arena_type(input) != arena_type(result))
    return std::nullopt;
  const View image = new_pitched(result, *frame);
  const std::optional<Layout> own = Layout::of(image).reshaped(graph_.shape(result));
  if (!own) return std::nullopt;
  const Layout heads = own->permuted(graph::inverse(graph::permutation_of(graph_, node)));
  if (heads.strides.back() != 1 || !write(input, heads)) return std::nullopt;
  return image;
}

/// `frame` is that of the Transpose's result, unless the layer takes a better one.
Stage Placer::transposing_layer(NodeId node, Axes& frame) {
  const ValueId input = graph_.input(node, 0);
  const ValueId result = graph_.output(node);
  const Permutation axes = graph::permutation_of(graph_, node);
  const bool may_gather =
      axes.size() > 1 && axes.front() == 0 && !is_long_integer(graph_.type(input));
  Stage stage{.name = graph_.node(node).name, .operation = Pointwise{}};
  if (!may_gather && axes.size() > kViewRank) {
    stage.input = move_axes(node);
  } else if (const std::optional<View> image =
                 may_gather ? store_heads_as_image(node) : std::nullopt) {
    frame = image->extent;
    stage.input = *image;
  } else {
    const View source = read_in_shape(input);
    const Layout wanted = Layout::of(source).reshaped(graph_.shape(input))->permuted(axes);
    if (may_gather) frame = frame_after_reshape(graph_, result).value_or(frame);
    const std::optional<View> view = wanted.under(frame);
    stage.input = view.value_or(source);
    if (!view) {
      stage.operation = gathering(source, wanted, frame);
      return stage;
    }
  }
  stage.input.value = names_.of(result);
  return stage;
}

/// A view has five axes. Beyond that, dense copies put one axis after the other in its place.
View Placer::move_axes(NodeId node) {
  const ValueId input = graph_.input(node, 0);
  const Permutation axes = graph::permutation_of(graph_, node);
  View source = read_dense(input, frame_of(graph_.shape(input)));
  Permutation reached = graph::identity(axes.size());
  for (std::size_t placed = 0;; ++placed) {
    const Shape shape = graph::permuted(graph_.shape(input), reached);
    if (const std::optional<View> view =
            Layout::dense(source.buffer, source.type, shape)
                .permuted(graph::permuted(graph::inverse(reached), axes))
                .under(frame_of(graph_.shape(graph_.output(node)))))
      return *view;
    const auto moving = std::ranges::find(reached, axes[placed]);
    const auto from = static_cast<std::size_t>(moving - reached.begin());
    if (from != placed) source = move_axis(node, source, shape, from, placed);
    std::rotate(reached.begin() + static_cast<std::ptrdiff_t>(placed), moving, moving + 1);
  }
}

/// Copies a dense `source` of that shape, with one axis moved towards the front.
View Placer::move_axis(NodeId node, const View& source, const Shape& shape, std::size_t from,
                       std::size_t to) {
  const Strides strides = dense_strides(shape);
  const std::int64_t block = strides[to] * shape[to];
  const std::int64_t run = strides[from] * shape[from];
  const Axes frame{element_count(shape) / block, shape[from], {1, block / run, strides[from]}};
  const View moved = new_dense(source.type, frame);
  drafts_.copy(formatted("{} along axis {}", graph_.node(node).name, to), graph_.input(node, 0),
               {source.buffer, source.type, frame, {block, strides[from], {0, run, 1}}}, moved);
  return moved;
}

}  // namespace qfuse::plan
