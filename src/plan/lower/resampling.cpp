#include "plan/lower/resampling.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/elements.h"
#include "core/error.h"
#include "core/limits.h"
#include "graph/movement.h"
#include "plan/lower/frame.h"
#include "plan/lower/parameters.h"
#include "plan/lower/sources.h"

namespace qfuse::plan {
namespace {

using graph::NodeId;
using graph::ValueId;
using Taps = std::vector<ResizeTap>;

/// Where a node's elements come from.
struct Sources {
  std::string node;  ///< For messages.
  std::function<Taps(std::size_t axis, std::int64_t index)> taps;
  Resampling filler;  ///< Has only the fill.
};

Resampling filling_with(const Tensor& number) {
  return {.fill = to_floats(number).front(),
          .integer_fill = is_long_integer(number.type()) ? graph::integers_of(number).front() : 0};
}

Sources sources_of(const graph::Graph& graph, NodeId node) {
  const graph::Op& op = graph.node(node).op;
  const graph::Operands inputs = graph::operands_of(graph, graph.node(node).inputs);
  if (const auto* resize = std::get_if<graph::Resize>(&op))
    return {graph.describe(node),
            [resize, axes = graph::resize_of(*resize, inputs)](std::size_t axis, std::int64_t i) {
              return resize_taps(*resize, axes[axis], i);
            },
            {.fill = resize->extrapolation,
             .integer_fill = from_floats(DType::i64, {}, {&resize->extrapolation, 1})
                                 .values<std::int64_t>()
                                 .front()}};
  if (const auto* pad = std::get_if<graph::Pad>(&op))
    return {
        graph.describe(node),
        [pad, axes = graph::pads_of(inputs)](std::size_t axis, std::int64_t i) {
          const std::optional<std::int64_t> index = pad_source(pad->mode, axes[axis], i);
          return index ? Taps{{*index, 1}} : Taps{};
        },
        graph::is_given(inputs, 2) ? filling_with(graph::known_elements(inputs[2])) : Resampling{}};
  return {graph.describe(node),
          [axes = graph::slice_of(graph::Slice{}, inputs)](std::size_t axis, std::int64_t i) {
            return Taps{{axes[axis].start + i * axes[axis].step, 1}};
          }};
}

/// How many times a table of indices repeats each, or 0 if it does anything else.
std::int64_t repeats_of(const Resampling::Axis& axis, std::int64_t input, std::int64_t output) {
  if (axis.table.empty()) return 1;
  if (axis.taps > 1 || output % input != 0) return 0;
  for (std::int64_t i = 0; i < output; ++i)
    if (axis.table[i].weight == 0 || axis.table[i].offset != i / (output / input)) return 0;
  return output / input;
}

void require_table(std::string_view user, std::int64_t entries) {
  if (entries > limits::kTableEntries)
    fail("{} needs a table of {} entries for one axis; qfuse's limit is {}", user, entries,
         limits::kTableEntries);
}

/// Its offsets are indices, until attach() has the input's strides.
Resampling::Axis tabulate(const Sources& sources, std::size_t number, std::int64_t input,
                          std::int64_t output) {
  Resampling::Axis axis;
  require_table(sources.node, std::max(input, output));
  std::vector<Taps> lists;
  for (std::int64_t i = 0; i < output; ++i) {
    axis.taps = std::max(axis.taps, std::ssize(lists.emplace_back(sources.taps(number, i))));
    require_table(sources.node, axis.taps * output);
  }
  for (const Taps& list : lists) {
    for (const auto& [index, weight] : list)
      axis.table.push_back({index, static_cast<float>(weight)});
    axis.table.resize(axis.table.size() + axis.taps - list.size());
  }
  return repeats_of(axis, input, output) == 1 ? Resampling::Axis{} : axis;
}

void attach(Stage& stage, const View& input) {
  stage.input = input;
  const Strides strides = listed(input.stride);
  auto& axes = std::get<Resampling>(stage.operation).axes;
  for (std::size_t axis = 0; axis < axes.size(); ++axis)
    for (Resampling::Tap& tap : axes[axis].table) tap.offset *= strides[axis + 1];
}

void lower_at_once(const graph::Graph& graph, NodeId node, Resampling operation, Drafts& drafts,
                   Placer& placer) {
  Stored input{graph.input(node, 0)};
  if (operation.interpolates() && operation.fill == 0) input = stored_form(graph, input.value);
  if (input.quantization) operation.zero_point = input.quantization->zero_points.front();
  Stage stage{.name = graph.node(node).name, .operation = std::move(operation)};
  attach(stage, placer.read(input.value, frame_of(graph.shape(input.value))));

  const ValueId result = graph.output(node);
  Draft& draft = drafts.open(std::move(stage), input.value, frame_of(graph.shape(result)));
  const double scale = input.quantization ? input.quantization->scales.front() : 1;
  drafts.define(result, draft, draft.epilogue.affine(draft.epilogue.source(), {scale}, {0}));
}

void lower_axis_by_axis(const graph::Graph& graph, NodeId node,
                        const std::vector<Resampling::Axis>& axes, Resampling operation,
                        Drafts& drafts, Placer& placer) {
  const ValueId input = graph.input(node, 0);
  const ValueId result = graph.output(node);
  Shape shape = with_rank(graph.shape(input), axes.size());
  Draft* draft = nullptr;
  for (std::size_t axis = 0; axis < axes.size(); ++axis) {
    // Even a node that changes nothing needs a home.
    if (axes[axis].table.empty() && (draft || axis + 1 < axes.size())) continue;
    const Axes before = frame_around(shape, axis);
    operation.axes[2] = axes[axis];
    Stage stage{.name = formatted("{} along axis {}", graph.node(node).name, axis),
                .operation = operation};
    if (draft) {
      const View handed = placer.new_dense(draft->stage.input.type, draft->frame);
      draft->stage.outputs = {handed};
      draft->results = {0};
      draft->placing = {node};
      attach(stage, View::channels_first(handed.buffer, handed.type, before));
    } else {
      attach(stage, placer.read(input, before));
    }
    if (!axes[axis].table.empty()) shape[axis] = graph.shape(result)[axis];
    draft = &drafts.open(std::move(stage), input, frame_around(shape, axis));
  }
  drafts.define(result, *draft, draft->epilogue.source());
}

}  // namespace

void lower_selection(const graph::Graph& graph, NodeId node, Drafts& drafts, Placer& placer) {
  if (graph::is<graph::Slice>(graph.node(node).op) && placer.slice(node)) return;
  const ValueId input = graph.input(node, 0);
  const Shape& from = graph.shape(input);
  const Shape& to = graph.shape(graph.output(node));
  if (element_count(from) == 0 || element_count(to) == 0)
    fail("{} turns {} into {}; expected tensors that have elements", graph.describe(node),
         to_string(from), to_string(to));
  const Sources sources = sources_of(graph, node);
  std::vector<Resampling::Axis> axes(std::max<std::size_t>(from.size(), 1));
  Shape factors;
  for (std::size_t axis = 0; axis < from.size(); ++axis) {
    axes[axis] = tabulate(sources, axis, from[axis], to[axis]);
    factors.push_back(repeats_of(axes[axis], from[axis], to[axis]));
  }
  if (axes.size() < 2 || axes.size() > kViewRank || !axes.front().table.empty())
    return lower_axis_by_axis(graph, node, axes, sources.filler, drafts, placer);

  Resampling operation = sources.filler;
  operation.axes.front() = axes[1];
  std::move_backward(axes.begin() + 2, axes.end(), operation.axes.end());
  if (element_count(factors) == 0 || factors[1] > 1)
    return lower_at_once(graph, node, std::move(operation), drafts, placer);
  placer.upsample(node, std::move(operation), std::move(factors),
                  [&placer, input, frame = frame_of(from)](Stage& stage) {
                    attach(stage, placer.read(input, frame));
                  });
}

Resampling gathering(const View& input, const Layout& wanted, const Axes& frame) {
  const Shape extents = listed(frame);
  const Strides steps = dense_strides(extents);
  Resampling operation;
  for (std::size_t axis = 1; axis < extents.size(); ++axis) {
    require_table("a rearrangement", extents[axis]);
    std::vector<Resampling::Tap>& table = operation.axes[axis - 1].table;
    const std::int64_t stride = listed(input.stride)[axis];
    bool stays = extents[axis] == listed(input.extent)[axis];
    for (std::int64_t i = 0; i < extents[axis]; ++i) {
      table.push_back({wanted.distance(i * steps[axis]), 1});
      stays = stays && table.back().offset == i * stride;
    }
    if (stays) table.clear();
  }
  return operation;
}

}  // namespace qfuse::plan
