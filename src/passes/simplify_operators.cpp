#include "passes/simplify_operators.h"

#include <array>
#include <cmath>
#include <optional>

#include "core/elements.h"
#include "core/error.h"
#include "core/limits.h"
#include "graph/interpreter.h"
#include "graph/movement.h"
#include "graph/patch.h"
#include "graph/permutation.h"
#include "graph/reference/taps.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// For each window, what its taps read in a channel. One in the padding repeats the first that is
/// not, and so never decides a maximum.
std::vector<std::int64_t> offsets_of_taps(const Window& window) {
  const std::int64_t pixels = reference::volume(window, &WindowAxis::output);
  const reference::Taps taps(window, 0, pixels);
  std::vector<std::int64_t> offsets;
  for (std::int64_t pixel = 0; pixel < pixels; ++pixel) {
    std::int64_t first = 0;
    while (taps.offset(pixel, first) < 0) ++first;
    for (std::int64_t tap = 0; tap < taps.per_window(); ++tap)
      offsets.push_back(taps.offset(pixel, taps.offset(pixel, tap) < 0 ? first : tap));
  }
  return offsets;
}

/// 0, step, 2 * step and so on.
Tensor multiples(std::int64_t step, const Shape& shape) {
  Tensor result(DType::i64, shape);
  for (std::int64_t i = 0; i < result.size(); ++i) result.values<std::int64_t>()[i] = i * step;
  return result;
}

/// Each gives the value that replaces the node's result, if it has a simpler form.
class Simpler {
 public:
  using Result = std::optional<ValueId>;

  Simpler(const Graph& graph, NodeId id, Patch& patch)
      : graph_(graph),
        id_(id),
        patch_(patch),
        inputs_(graph.node(id).inputs),
        shape_(graph.shape(graph.output(id))) {}

  Result operator()(const auto& /*op*/) const { return std::nullopt; }

  Result operator()(const MatMul& /*op*/) const {
    if (graph_.shape(inputs_[1]).size() == 2) return std::nullopt;
    return patch_.add(id_, MatrixProduct{}, inputs_);
  }

  Result operator()(const Split& op) const {
    const SliceAxis part =
        slice_of(op, operands_of(graph_, inputs_))[resolve_axis(op.axis, shape_.size())];
    return patch_.add(
        id_, Slice{},
        {inputs_[0], add_integers(patch_, {part.start}),
         add_integers(patch_, {part.start + part.output}), add_integers(patch_, {op.axis})});
  }

  Result operator()(const MoveBlocks& op) const {
    const BlockMoves moves = moves_of(op, graph_.shape(inputs_[0]));
    const ValueId parts = add_reshape(patch_, id_, inputs_[0], moves.parts);
    return add_reshape(patch_, id_, patch_.add(id_, transpose_by(moves.permutation), {parts}),
                       shape_);
  }

  Result operator()(const MaxPoolIndices& op) const {
    const Window window = resolve_window(op.window, graph_.shape(inputs_[0]));
    const std::int64_t plane = reference::volume(window, &WindowAxis::input);
    const std::int64_t pixels = reference::volume(window, &WindowAxis::output);
    const std::int64_t taps = reference::volume(window, &WindowAxis::kernel);
    if (pixels > limits::kTableEntries / taps)
      fail("{}: its indices need {} windows of {} taps; qfuse's limit is {} taps in all",
           graph_.describe(id_), pixels, taps, limits::kTableEntries);
    if (const std::int64_t planes = shape_[0] * shape_[1]; planes > limits::kTableEntries)
      fail("{}: its indices run through {} channels of all samples; qfuse's limit is {}",
           graph_.describe(id_), planes, limits::kTableEntries);
    const auto plus = [&](ValueId x, const Tensor& numbers) {
      return patch_.add(id_, Add{}, {x, patch_.add_constant(numbers)});
    };

    std::vector<std::int64_t> offsets = offsets_of_taps(window);
    const ValueId planes = add_reshape(patch_, id_, inputs_[0], {shape_[0], shape_[1], plane});
    const ValueId table = patch_.add_constant(integers(offsets).reshaped({pixels, taps}));
    const ValueId windows = patch_.add(id_, Gather{2}, {planes, table});
    const ValueId best = patch_.add(id_, ArgExtreme{.axis = 3, .keep_dims = false}, {windows});

    if (op.column_major)
      for (std::int64_t& offset : offsets) offset = reference::column_major_offset(window, offset);
    const ValueId in_plane = patch_.add(
        id_, Gather{}, {add_integers(patch_, offsets), plus(best, multiples(taps, {pixels}))});
    return add_reshape(patch_, id_, plus(in_plane, multiples(plane, {shape_[0], shape_[1], 1})),
                       shape_);
  }

  Result operator()(const Combine& op) const {
    const bool is_power = op.kind == Combine::Kind::pow;
    if (!is_power && op.kind != Combine::Kind::min && op.kind != Combine::Kind::max)
      return std::nullopt;
    const std::size_t side = !is_power && graph_.known(inputs_[0]) ? 1 : 0;
    const ValueId x = inputs_[side];
    const Tensor* other = graph_.known(inputs_[1 - side]);
    if (other && is_power && !is_float(graph_.type(x))) return whole_power(*other);
    if (!other || other->size() != 1 || graph_.shape(x) != shape_ || !is_activation(x) ||
        std::isnan(to_floats(*other).front()))
      return std::nullopt;
    const ValueId number = patch_.add_constant(
        from_floats(is_power ? DType::f32 : other->type(), {}, to_floats(*other)));
    if (is_power) return patch_.add(id_, Pow{}, {x, number});
    if (op.kind == Combine::Kind::max) return patch_.add(id_, Clip{}, {x, number});
    const Tensor unbounded = from_floats(other->type(), {}, std::array{-HUGE_VALF});
    return patch_.add(id_, Clip{}, {x, patch_.add_constant(unbounded), number});
  }

  Result operator()(const Scatter& op) const {
    const DType type = graph_.type(inputs_[0]);
    if (!op.accumulates() || !is_half(type)) return std::nullopt;
    const auto widened = [&](ValueId x) { return patch_.add(id_, Cast{DType::f32}, {x}); };
    const ValueId totals =
        patch_.add(id_, op, {widened(inputs_[0]), inputs_[1], widened(inputs_[2])});
    return patch_.add(id_, Cast{type}, {totals});
  }

  Result operator()(const Reduce& op) const {
    if (inputs_.size() < 2 || !is_activation(inputs_[0])) return std::nullopt;
    const Operands operands = operands_of(graph_, inputs_);
    const auto is_spatial = [&](Channels channels) {
      return are_spatial_axes(known_integers(operands[1]), operands[0].shape.size(), channels);
    };
    if (op.kind == Reduce::Kind::mean &&
        (is_spatial(Channels::first) || is_spatial(Channels::last)))
      return patch_.add(id_, ReduceMean{op.keep_dims}, inputs_);
    if (op.kind != Reduce::Kind::max || !is_spatial(Channels::first)) return std::nullopt;
    const ValueId pooled = patch_.add(id_, GlobalMaxPool{}, {inputs_[0]});
    return op.keep_dims ? pooled : add_reshape(patch_, id_, pooled, shape_);
  }

 private:
  /// An integer to a power that is a whole float is as exact as to an integer one.
  Result whole_power(const Tensor& exponents) const {
    if (!is_float(exponents.type())) return std::nullopt;
    const Tensor whole = evaluate(Cast{DType::i64}, {exponents});
    if (evaluate(Cast{exponents.type()}, {whole}) != exponents) return std::nullopt;
    return patch_.add(id_, Combine{Combine::Kind::pow}, {inputs_[0], patch_.add_constant(whole)});
  }

  bool is_activation(ValueId value) const { return is_half_or_single(graph_.type(value)); }

  const Graph& graph_;
  NodeId id_;
  Patch& patch_;
  const std::vector<ValueId>& inputs_;
  const Shape& shape_;
};

}  // namespace

void simplify_operators(Graph& graph, Remarks& /*remarks*/) {
  for (const NodeId id : graph.nodes()) {
    if (!graph.is_run_time(graph.output(id))) continue;
    Patch patch(graph, "simplify_operators");
    const Simpler::Result simpler = std::visit(Simpler(graph, id, patch), graph.node(id).op);
    if (!simpler) continue;
    // What computed a parameter that is now a constant goes with this node.
    for (const ValueId input : graph.node(id).inputs) {
      const std::optional<NodeId> source = graph.producer(input);
      if (source && graph.known(input)) patch.absorb(*source, *simpler);
    }
    patch.replace(graph.output(id), *simpler);
    patch.remove(id);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
