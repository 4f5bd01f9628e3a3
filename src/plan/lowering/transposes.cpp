// The members of Drafts that lower a Transpose.

#include <algorithm>

#include "core/format.h"
#include "graph/permutation.h"
#include "graph/reshapes.h"
#include "plan/lowering/drafts.h"
#include "plan/lowering/elementwise.h"
#include "plan/lowering/frame.h"

namespace qfuse::plan {
namespace {

using graph::NodeId;
using graph::Permutation;
using graph::ValueId;

/// Shows the elements of `shape` that lie `strides` apart, and `per_sample` from one sample to the
/// next: a plan made for one sample may run several.
std::optional<View> strided_view(BufferId buffer, DType type, const Shape& shape,
                                 const Strides& strides, const Axes& frame,
                                 std::int64_t per_sample) {
  const std::optional<Axes> stride = strides_under(shape, strides, frame);
  if (!stride) return std::nullopt;
  View view{buffer, type, frame, *stride};
  if (frame.batch == 1) view.stride.batch = per_sample;
  // Tensor maps want proper strides along axes of length one too.
  if (view.has_pixel_pitch()) return View::channels_last(buffer, type, frame, view.pixel_pitch());
  return view;
}

}  // namespace

void Drafts::transpose(NodeId node, graph::Remarks& remarks) {
  const ValueId result = graph_.output(node);
  if (const Draft* writer = home(graph_.input(node, 0))) {
    const auto decline = [&](std::string_view reason) {
      remarks.missed({{graph_.node(node).name},
                      formatted("{} is not fused into '{}': {}", graph_.describe(node),
                                writer->layer.name, reason),
                      "none, unless the weights of the next layer can be reordered instead"});
    };
    // A layer that such an operator joins may well run before the one that would do the store.
    const auto joins = [&](NodeId reader) { return has_several_sides(graph_.node(reader).op); };
    if (std::ranges::any_of(graph::readers_past_reshapes(graph_, result), joins))
      decline("an operator with two inputs reads its result");
    else if (!transposing_store(node, 0, graph_.type(result)))
      decline("it splits one of that layer's axes");
    else
      return;
  }

  derive_origin(node, result);
  const View source = read_transposed(node);
  if (plan_.buffers[source.buffer].role == Buffer::Role::input) slot(result).in_place = source;
  Draft& draft = open({.name = graph_.node(node).name, .operation = Pointwise{}, .input = source},
                      graph_.input(node, 0), source.extent);
  define(result, draft, draft.epilogue.source());
}

std::optional<NodeId> Drafts::pending_transpose(ValueId value) const {
  if (slot(value).home || !graph_.is_run_time(value)) return std::nullopt;
  return graph_.producer<graph::Transpose>(root(value));
}

std::optional<View> Drafts::transposing_store(NodeId node, BufferId buffer, DType type) const {
  const ValueId input = graph_.input(node, 0);
  const Strides strides = graph::permuted(dense_strides(graph_.shape(graph_.output(node))),
                                          graph::inverse(graph::permutation_of(graph_, node)));
  const Shape& shape = graph_.shape(input);
  return strided_view(buffer, type, shape, strides, home(input)->frame, element_count(shape));
}

View Drafts::read_transposed(NodeId node) {
  const ValueId input = graph_.input(node, 0);
  const Shape& result = graph_.shape(graph_.output(node));
  const Permutation axes = graph::permutation_of(graph_, node);
  View source = read(input, frame_of(graph_.shape(input)));
  Strides strides = graph::permuted(strides_of(source, graph_.shape(input)), axes);
  const auto view_of_result = [&] {
    return strided_view(source.buffer, source.type, result, strides, frame_of(result),
                        source.stride.batch);
  };

  // A view has five axes. Beyond that, dense copies put one axis after the other in its place.
  Permutation reached = graph::identity(axes.size());
  for (std::size_t placed = 0; !view_of_result(); ++placed) {
    if (placed == 0) source = read_dense(input, source.extent);
    const auto moving = std::ranges::find(reached, axes[placed]);
    const auto from = static_cast<std::size_t>(moving - reached.begin());
    if (from != placed)
      source = move_axis(node, source, graph::permuted(graph_.shape(input), reached), from, placed);
    std::rotate(reached.begin() + static_cast<std::ptrdiff_t>(placed), moving, moving + 1);
    strides = graph::permuted(dense_strides(graph::permuted(graph_.shape(input), reached)),
                              graph::permuted(graph::inverse(reached), axes));
  }
  View view = *view_of_result();
  view.value = checkable_name(graph_.output(node));
  return view;
}

/// Copies a dense `source` of that shape, with one axis moved towards the front.
View Drafts::move_axis(NodeId node, const View& source, const Shape& shape, std::size_t from,
                       std::size_t to) {
  const Strides strides = dense_strides(shape);
  const std::int64_t block = strides[to] * shape[to];
  const std::int64_t run = strides[from] * shape[from];
  const Axes frame{element_count(shape) / block, shape[from], {1, block / run, strides[from]}};
  const View moved = new_dense(source.type, frame);
  copy(formatted("{} along axis {}", graph_.node(node).name, to), graph_.input(node, 0),
       {source.buffer, source.type, frame, {block, strides[from], {0, run, 1}}}, moved);
  return moved;
}

/// A Quantize that moved up across `transpose` leaves the imported name only after it: on `result`.
void Drafts::derive_origin(NodeId transpose, ValueId result) {
  const ValueId input = graph_.input(transpose, 0);
  if (is_checkable(checkable_name(input))) return;
  const Permutation back = graph::inverse(graph::permutation_of(graph_, transpose));
  plan_.origins.emplace(graph_.name(input), graph::Origin{checkable_name(result),
                                                          graph_.shape(graph_.output(transpose)),
                                                          graph::transpose_by(back).permutation});
}

}  // namespace qfuse::plan
