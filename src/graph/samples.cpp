#include "graph/samples.h"

#include <algorithm>
#include <span>

#include "graph/infer.h"
#include "graph/movement.h"
#include "qfuse/error.h"

namespace qfuse::graph {
namespace {

/// Follows the samples through a graph, by comparing its shapes at two batch sizes.
class SampleTracker {
 public:
  SampleTracker(const Graph& one, const Graph& many, std::int64_t batch)
      : one_(one), many_(many), batch_(batch), values_(one.value_limit()) {}

  bool run() {
    for (const Port& input : one_.inputs()) at(input.value).sample_axis = 0;
    const auto has_samples_first = [&](const Port& port) {
      return at(port.value).sample_axis == 0 && one_.shape(port.value).front() == 1;
    };
    return std::ranges::all_of(one_.nodes(), [&](NodeId node) { return visit(node); }) &&
           std::ranges::all_of(one_.outputs(), has_samples_first);
  }

 private:
  /// Whether, and how, a value's numbers come from the batch size.
  enum class Count : std::uint8_t { none, moved, computed };

  struct Dependence {
    /// The only axis that grows with the batch. Each sample has its own run along it, in order.
    std::optional<std::size_t> sample_axis;
    Count count = Count::none;
  };

  Dependence& at(ValueId value) { return values_[index_of(value)]; }

  bool any_counts(std::span<const ValueId> values) {
    return std::ranges::any_of(values,
                               [&](ValueId value) { return at(value).count != Count::none; });
  }

  bool visit(NodeId id) {
    const Node& node = one_.node(id);
    const ValueId result = one_.output(id);
    const bool takes_shape = is_reshape(node.op) || is<Expand, Tile, Resize>(node.op);
    const bool counts =
        any_counts(std::span(node.inputs).first(takes_shape ? 1 : node.inputs.size()));
    // Such as a class token, or a grid of coordinates.
    const bool repeats_constant =
        is<Expand, Tile>(node.op) && !counts && one_.shape(result) != many_.shape(result);
    const bool reads_samples =
        !is<ShapeOf>(node.op) &&
        std::ranges::any_of(node.inputs, [&](ValueId x) { return at(x).sample_axis.has_value(); });
    if (!reads_samples && !repeats_constant) {
      at(result).count = count_in(id);
      return true;
    }
    at(result).sample_axis = growing_axis(result);
    return !counts && at(result).sample_axis && keeps_samples(id);
  }

  /// A Shape holds the batch size, but what picks another extent from it does not. After
  /// arithmetic, such as a comparison with 100, equal numbers at two sizes prove nothing.
  Count count_in(NodeId id) {
    const Node& node = one_.node(id);
    Count count = is<ShapeOf>(node.op) ? Count::moved : Count::none;
    for (std::size_t i = 0; i < node.inputs.size() && !is<ShapeOf>(node.op); ++i) {
      const bool is_moved =
          is<Concat>(node.op) ||
          (i == 0 && (is_reshape(node.op) || is<Gather, Slice, Split, Cast>(node.op)));
      const Count own = at(node.inputs[i]).count;
      if (own != Count::none) count = std::max(count, is_moved ? own : Count::computed);
    }
    const Tensor* first = one_.known(one_.output(id));
    const Tensor* second = many_.known(one_.output(id));
    return count == Count::moved && first && second && *first == *second ? Count::none : count;
  }

  std::optional<std::size_t> growing_axis(ValueId value) const {
    Shape expected = one_.shape(value);
    const Shape& found = many_.shape(value);
    // What follows from a tensor without elements is a constant.
    if (element_count(expected) == 0 || expected.size() != found.size()) return std::nullopt;
    const auto first = std::ranges::mismatch(expected, found).in1;
    if (first == expected.end()) return std::nullopt;
    *first *= batch_;
    return expected == found ? std::optional<std::size_t>(first - expected.begin()) : std::nullopt;
  }

  std::int64_t volume_before_samples(ValueId value) {
    const Shape& shape = one_.shape(value);
    return element_count({shape.begin(), shape.begin() + static_cast<std::ptrdiff_t>(
                                                             at(value).sample_axis.value())});
  }

  bool keeps_samples(NodeId id) {
    const Node& node = many_.node(id);
    const ValueId x = node.inputs.front();
    const ValueId result = many_.output(id);
    const Operands operands = operands_of(many_, node.inputs);
    if (at(x).sample_axis) {
      if (is_reshape(node.op)) return volume_before_samples(x) == volume_before_samples(result);
      if (is<Transpose>(node.op)) return true;
      // Queries, keys and values are taken apart along an axis before the samples.
      if (at(x).sample_axis != 0) return selects_whole_samples(node, operands);
    } else if (is<Expand, Tile>(node.op)) {
      return at(result).sample_axis == 0;
    }
    const auto has_same_rows = [&](ValueId input) {
      return !at(input).sample_axis || (at(input).sample_axis == 0 &&
                                        many_.shape(input).front() == many_.shape(result).front());
    };
    return at(result).sample_axis == 0 && std::ranges::all_of(node.inputs, has_same_rows) &&
           !mixes_samples(node.op, operands);
  }

  bool selects_whole_samples(const Node& node, const Operands& operands) {
    const std::size_t axis = at(node.inputs.front()).sample_axis.value();
    const auto is_whole = [&](const std::vector<SliceAxis>& axes) {
      return axes[axis].step == 1 && axes[axis].output == operands[0].shape[axis];
    };
    if (const auto* slice = std::get_if<Slice>(&node.op))
      return is_whole(slice_of(*slice, operands));
    if (const auto* split = std::get_if<Split>(&node.op))
      return is_whole(slice_of(*split, operands));
    const auto* gather = std::get_if<Gather>(&node.op);
    return gather && !at(node.inputs[1]).sample_axis &&
           resolve_axis(gather->axis, operands[0].shape.size()) != axis;
  }

  const Graph& one_;
  const Graph& many_;
  std::int64_t batch_;
  std::vector<Dependence> values_;
};

bool is_bound_to(const Graph& graph, const InputShapes& shapes) {
  return graph.has_shapes() && std::ranges::all_of(graph.inputs(), [&](const Port& input) {
           const auto given = shapes.find(graph.name(input.value));
           return given != shapes.end() && given->second == graph.shape(input.value);
         });
}

}  // namespace

bool share_first_extent(const InputShapes& shapes) {
  return !shapes.empty() && std::ranges::all_of(shapes, [&](const auto& input) {
    return !input.second.empty() && input.second.front() == shapes.begin()->second.front();
  });
}

std::optional<Graph> at_batch(const Graph& graph, InputShapes shapes, std::int64_t batch) {
  for (auto& [name, shape] : shapes) shape.front() = batch;
  try {
    return bind_shapes(graph, shapes);
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool treats_samples_alike(const Graph& graph, const InputShapes& shapes) {
  if (!share_first_extent(shapes)) return false;
  const Shape& first = shapes.begin()->second;

  // One is special, as it broadcasts and can be squeezed. A size above the given one matches no
  // constant that the given one does.
  const bool is_one = first.front() == 1 && is_bound_to(graph, shapes);
  const std::optional<Graph> one = is_one ? std::nullopt : at_batch(graph, shapes, 1);
  const std::optional<Graph> many = at_batch(graph, shapes, first.front() + 1);
  return (is_one || one) && many &&
         SampleTracker(one ? *one : graph, *many, first.front() + 1).run();
}

}  // namespace qfuse::graph
