#include "plan/lower/integers.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "graph/infer.h"
#include "plan/ir/walk.h"
#include "plan/lower/frame.h"
#include "plan/lower/parameters.h"

namespace qfuse::plan {
namespace {

struct IntegerFunction {
  using Result = std::optional<Integers::Function>;
  using enum Integers::Function;

  const graph::Graph& graph;
  /// Swapped where the function takes them in another order.
  std::vector<graph::ValueId>& inputs;

  Result operator()(const auto&) const { return std::nullopt; }
  Result operator()(const graph::Add&) const { return add; }
  Result operator()(const graph::Sub&) const { return subtract; }
  Result operator()(const graph::Mul&) const { return multiply; }
  Result operator()(const graph::Div&) const { return divide; }
  Result operator()(const graph::Where&) const { return select; }

  Result operator()(const graph::Math& op) const {
    return op.kind == graph::Math::Kind::abs ? magnitude : sign;
  }

  Result operator()(const graph::Bitwise& op) const {
    using Kind = graph::Bitwise::Kind;
    if (op.kind == Kind::shift)
      return op.direction == graph::Bitwise::Direction::left ? shift_left : shift_right;
    return op.kind == Kind::both ? both_bits : op.kind == Kind::either ? either_bit : only_one_bit;
  }

  Result operator()(const graph::Check& op) const {
    using Rule = graph::Check::Rule;
    return op.rule == Rule::range   ? check_range
           : op.rule == Rule::index ? check_index
                                    : check_place;
  }

  Result operator()(const graph::Clip&) const {
    return inputs.size() == 1 ? copy : inputs.size() == 2 ? maximum : clamp;
  }

  Result operator()(const graph::Cast& cast) const {
    if (graph::is_float(cast.to) || cast.to == DType::boolean || holds_indices(graph, inputs[0]))
      return std::nullopt;
    return copy;
  }

  Result operator()(const graph::Combine& op) const {
    using Kind = graph::Combine::Kind;
    if (op.kind == Kind::greater || op.kind == Kind::greater_or_equal)
      std::swap(inputs[0], inputs[1]);
    switch (op.kind) {
      case Kind::min: return minimum;
      case Kind::max: return maximum;
      case Kind::pow: return power;
      case Kind::mod: return modulo;
      case Kind::fmod: return remainder;
      case Kind::less:
      case Kind::greater: return less;
      case Kind::less_or_equal:
      case Kind::greater_or_equal: return less_or_equal;
      default: return equal;
    }
  }
};

}  // namespace

bool holds_indices(const graph::Graph& graph, graph::ValueId value) {
  const std::optional<graph::NodeId> top = graph.producer<graph::TopK>(value);
  return graph.producer<graph::ArgExtreme>(value) ||
         (top && graph.op<graph::TopK>(*top).gives_indices);
}

bool lower_integers(const graph::Graph& graph, graph::NodeId node, Drafts& drafts, Placer& placer) {
  std::vector<graph::ValueId> inputs = graph.node(node).inputs;
  const auto type_of = [&](graph::ValueId value) { return graph.type(value); };
  if (std::ranges::any_of(inputs, graph::is_float, type_of)) return false;
  const IntegerFunction::Result function =
      std::visit(IntegerFunction{graph, inputs}, graph.node(node).op);
  if (!function) return false;
  Integers operation{*function};
  if (operation.checks()) operation.message = graph.op<graph::Check>(node).message;
  if (operation.divides() && !graph.is_run_time(inputs[1])) {
    const Channelwise divisors = constant_numbers(graph, inputs[1]);
    operation.has_valid_divisors = std::ranges::count(divisors, 0) == 0;
  }
  // An epilogue does for 8 bits, unless it takes the bits apart or a divisor must be checked.
  if (std::ranges::none_of(inputs, is_long_integer, type_of) &&
      !graph::is<graph::Bitwise>(graph.node(node).op) &&
      (!operation.divides() || operation.has_valid_divisors))
    return false;

  Shape shape = graph.shape(graph.output(node));
  // A bound of a Clip may have a higher rank than the result.
  for (const graph::ValueId input : inputs)
    shape = with_rank(shape, std::max(shape.size(), graph.shape(input).size()));
  const Axes frame = frame_of(shape);
  std::vector<View> views;
  for (const graph::ValueId input : inputs)
    views.push_back(placer.read_broadcast(input, shape, frame));

  Draft& draft =
      drafts.open({.name = graph.node(node).name, .operation = operation, .input = views.front()},
                  inputs.front(), frame);
  for (std::size_t i = 1; i < inputs.size(); ++i) drafts.load(draft, inputs[i], views[i]);
  drafts.define(graph.output(node), draft, draft.epilogue.source());
  return true;
}

void settle_integer_types(Plan& plan) {
  for (Layer& layer : plan.layers) {
    Stage& stage = layer.stages.front();
    for_each_view(stage, [](View& view) {
      if (view.type == DType::boolean) view.type = DType::u8;
    });
    if (std::holds_alternative<Pointwise>(stage.operation) && stage.epilogue.steps.size() == 1 &&
        is_long_integer(stage.input.type) &&
        std::ranges::all_of(stage.outputs, is_long_integer, &View::type))
      stage.operation = Integers{};
  }
}

}  // namespace qfuse::plan
