#include "passes/merge_pixel_moves.h"

#include <algorithm>
#include <set>

#include "graph/permutation.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// So many elements, which lie `stride` apart in the source.
struct Digit {
  std::int64_t extent;
  std::int64_t stride;
};

/// The order of a value's elements, from the outermost digit on.
using Digits = std::vector<Digit>;

/// Those of each axis. Nothing if one would take an uneven part of a digit.
std::optional<std::vector<Digits>> by_axes(Digits digits, const Shape& shape) {
  std::vector<Digits> axes(shape.size());
  for (std::size_t axis = shape.size(); axis-- > 0;)
    for (std::int64_t left = shape[axis]; left > 1;) {
      Digit& inner = digits.back();
      const std::int64_t taken = std::min(left, inner.extent);
      if (left % taken != 0 || inner.extent % taken != 0) return std::nullopt;
      axes[axis].insert(axes[axis].begin(), {taken, inner.stride});
      left /= taken;
      inner = {inner.extent / taken, inner.stride * taken};
      if (inner.extent == 1) digits.pop_back();
    }
  return axes;
}

/// Neighbours that continue each other become one.
Digits in_a_row(const std::vector<Digits>& axes) {
  Digits all;
  for (const Digits& axis : axes)
    for (const Digit& digit : axis)
      if (!all.empty() && all.back().stride == digit.extent * digit.stride)
        all.back() = {all.back().extent * digit.extent, digit.stride};
      else
        all.push_back(digit);
  return all;
}

/// Where each of their elements lies, in steps of `unit`.
std::vector<std::int64_t> places_of(const Digits& digits, std::int64_t unit) {
  std::vector<std::int64_t> places{0};
  for (const Digit& digit : digits) {
    std::vector<std::int64_t> finer;
    for (const std::int64_t place : places)
      for (std::int64_t i = 0; i < digit.extent; ++i)
        finer.push_back(place + i * digit.stride / unit);
    places = std::move(finer);
  }
  return places;
}

bool has_stride(const Digits& axis, std::int64_t stride) {
  return axis.empty() || (axis.size() == 1 && axis.front().stride == stride);
}

bool only_moves(const Graph& graph, NodeId node) {
  return is_reshape(graph.node(node).op) || is<Transpose>(graph.node(node).op);
}

/// `run` is in order, and each of its nodes but the last has one reader.
void merge_run(Graph& graph, const std::vector<NodeId>& run) {
  constexpr std::int64_t kFewestChannels = 16;  // Shorter rows gain nothing from being moved whole.
  const ValueId source = graph.input(run.front(), 0);
  const ValueId result = graph.output(run.back());
  const Shape from = graph.shape(source);
  const Shape to = graph.shape(result);
  const std::int64_t elements = element_count(from);
  Digits digits{{elements, 1}};
  int transposes = 0;
  for (const NodeId node : run) {
    if (!is<Transpose>(graph.node(node).op)) continue;
    const auto axes = by_axes(digits, graph.shape(graph.input(node, 0)));
    if (!axes) return;
    digits = in_a_row(permuted(*axes, permutation_of(graph, node)));
    ++transposes;
  }
  if (transposes < 2 || from.size() < 3 || to.size() < 3) return;

  for (const bool makes_tokens : {true, false}) {
    const Shape& image = makes_tokens ? from : to;
    const std::int64_t channels = image[1];
    const std::int64_t pixels = elements / (image[0] * channels);
    const Shape planes{image[0], channels, pixels};
    const Shape tokens{image[0], pixels, channels};
    const auto axes = by_axes(digits, makes_tokens ? tokens : planes);
    if (channels < kFewestChannels || (makes_tokens ? to : from).back() != channels || !axes ||
        !has_stride(axes->front(), channels * pixels) ||
        !has_stride((*axes)[makes_tokens ? 2 : 1], makes_tokens ? pixels : 1))
      continue;

    Patch patch(graph, "merge_pixel_moves");
    const NodeId last = run.back();
    const auto rows = places_of((*axes)[makes_tokens ? 1 : 2], makes_tokens ? 1 : channels);
    ValueId value = add_reshape(patch, last, source, makes_tokens ? planes : tokens);
    if (makes_tokens) value = patch.add(last, transpose_by({0, 2, 1}), {value});
    if (!std::ranges::is_sorted(rows))
      value = patch.add(last, Gather{1}, {value, add_integers(patch, rows)});
    if (!makes_tokens) value = patch.add(last, transpose_by({0, 2, 1}), {value});
    patch.replace(result, add_reshape(patch, last, value, to));
    for (const NodeId node : run) {
      if (node != last) patch.absorb(node, value);
      patch.remove(node);
    }
    return graph.apply(std::move(patch));
  }
}

}  // namespace

void merge_pixel_moves(Graph& graph, Remarks& /*remarks*/) {
  std::set<NodeId> seen;
  for (const NodeId first : graph.nodes()) {
    if (seen.contains(first) || !only_moves(graph, first) ||
        !graph.is_run_time(graph.output(first)))
      continue;
    std::vector<NodeId> run{first};
    for (ValueId value = graph.output(first);
         has_one_reader(graph, value) && only_moves(graph, graph.uses(value).front().node);)
      value = graph.output(run.emplace_back(graph.uses(value).front().node));
    seen.insert(run.begin(), run.end());
    const auto splits_heads = [&](Use use) {
      return is<Attention, WeightedSamples>(graph.node(use.node).op);
    };
    if (std::ranges::none_of(graph.uses(graph.output(run.back())), splits_heads))
      merge_run(graph, run);
  }
}

}  // namespace qfuse::passes
