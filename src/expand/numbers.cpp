// Follows the arithmetic that a model does on the extents of open tensors, element by element, so
// that the shapes which come of it have bounds.

#include <algorithm>
#include <numeric>

#include "core/limits.h"
#include "expand/apply.h"
#include "expand/sizes.h"
#include "graph/interpreter.h"
#include "graph/reference/reference.h"

namespace qfuse::expand {

using namespace graph;

namespace {

bool is_short_list_of_counts(const Term& x) {
  const DType type = x.type();
  return (type == DType::i64 || type == DType::i32 || type == DType::boolean) && !x.is_open() &&
         element_count(x.shape()) <= 2 * limits::kAxes && (!x.numbers.empty() || x.known());
}

/// A stand-in for a tensor, which holds where its elements lie in `pool`.
Tensor add_to_pool(const Term& x, Counts& pool) {
  Tensor places(DType::i64, x.shape());
  std::iota(places.values<std::int64_t>().begin(), places.values<std::int64_t>().end(),
            std::ssize(pool));
  const Counts own = numbers_of(x);
  pool.insert(pool.end(), own.begin(), own.end());
  return places;
}

std::optional<Term> move_numbers(const Op& op, const Terms& inputs) {
  Counts pool;
  std::vector<Tensor> arguments;
  for (const Term& input : inputs) {
    const bool is_moved = arguments.empty() || is<Concat>(op);
    if (!is_moved && !input.known()) return std::nullopt;
    arguments.push_back(is_moved ? add_to_pool(input, pool) : *input.known());
  }
  const Tensor places = evaluate(op, arguments);
  Counts numbers;
  for (const std::int64_t place : integers_of(places)) numbers.push_back(pool[place]);
  return tensor_of(*inputs[0].builder, numbers, places.shape(), inputs[0].type());
}

std::optional<Count> combine_counts(Builder& b, Combine::Kind kind, const Count& x,
                                    const Count& y) {
  using enum Combine::Kind;
  switch (kind) {
    case min:
    case both: return minimum(b, x, y);
    case max:
    case either: return maximum(b, x, y);
    case equal: return is_equal(b, x, y);
    case less: return is_less(b, x, y);
    case greater: return is_less(b, y, x);
    case less_or_equal: return 1 - is_less(b, y, x);
    case greater_or_equal: return 1 - is_less(b, x, y);
    default: return std::nullopt;
  }
}

/// Of one element of each input.
std::optional<Count> compute(Builder& b, const Op& op, const Counts& x) {
  if (is<Add>(op)) return x[0] + x[1];
  if (is<Sub>(op)) return x[0] - x[1];
  if (is<Mul>(op)) return product(b, x[0], x[1]);
  if (is<Div>(op) && x[1].least() > 0) return quotient(b, x[0], x[1]);
  if (is<Where>(op)) return choose(b, x[0], x[1], x[2]);
  if (const auto* math = std::get_if<Math>(&op); math && math->kind == Math::Kind::negation)
    return 1 - x[0];
  if (const auto* combine = std::get_if<Combine>(&op))
    return combine_counts(b, combine->kind, x[0], x[1]);
  if (const auto* cast = std::get_if<Cast>(&op)) {
    const bool is_flag = x[0].least() >= 0 && x[0].most() <= 1;
    if (cast->to == DType::boolean) return is_flag ? x[0] : 1 - is_equal(b, x[0], 0);
    const bool fits = x[0].least() >= INT32_MIN && x[0].most() <= INT32_MAX;
    if (cast->to == DType::i64 || (cast->to == DType::i32 && fits)) return x[0];
  }
  return std::nullopt;
}

std::optional<Term> map_numbers(const Op& op, const Terms& inputs, const Term& plain) {
  Counts pool;
  std::vector<std::vector<std::int64_t>> places;
  for (const Term& input : inputs)
    places.push_back(integers_of(reference::broadcast(add_to_pool(input, pool), plain.shape())));
  Counts numbers;
  for (std::size_t i = 0; i < places.front().size(); ++i) {
    Counts sides;
    for (const std::vector<std::int64_t>& side : places) sides.push_back(pool[side[i]]);
    const std::optional<Count> number = compute(*plain.builder, op, sides);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return tensor_of(*plain.builder, numbers, plain.shape(), plain.type());
}

std::optional<Term> reduce_numbers(Reduce::Kind kind, const Term& x, const Term& plain) {
  using enum Reduce::Kind;
  if (element_count(plain.shape()) != 1 || x.numbers.empty()) return std::nullopt;
  Count total = x.numbers.front();
  for (const Count& number : std::span(x.numbers).subspan(1)) {
    const Op step = kind == sum ? Op(Add{})
                    : kind == product
                        ? Op(Mul{})
                        : Combine{kind == min ? Combine::Kind::min : Combine::Kind::max};
    total = compute(*x.builder, step, {total, number}).value_or(total);
  }
  return tensor_of(*x.builder, {total}, plain.shape(), plain.type());
}

}  // namespace

std::optional<Term> apply_to_numbers(const Op& op, const Terms& inputs) {
  Builder& b = *inputs[0].builder;
  if (const auto* shape = std::get_if<ShapeOf>(&op)) {
    Shape axes(inputs[0].rank());
    std::iota(axes.begin(), axes.end(), 0);
    Counts extents;
    for (const std::int64_t axis : selected_extents(*shape, axes))
      extents.push_back(inputs[0].extent(axis));
    return tensor_of(b, extents, {std::ssize(extents)});
  }
  if (!std::ranges::all_of(inputs, is_short_list_of_counts)) return std::nullopt;
  if (is_reshape(op) || is<Gather, Slice, Split, Concat, Transpose>(op))
    return move_numbers(op, inputs);
  if (is<Add, Sub, Mul, Div, Where, Math, Combine, Cast>(op))
    return map_numbers(op, inputs, b.emit(op, inputs));
  using enum Reduce::Kind;
  const auto* reduce = std::get_if<Reduce>(&op);
  if (reduce && (reduce->kind == sum || (reduce->kind >= max && reduce->kind <= product)) &&
      (inputs.size() == 1 || inputs[1].known()))
    return reduce_numbers(reduce->kind, inputs[0], b.emit(op, inputs));
  return std::nullopt;
}

}  // namespace qfuse::expand
