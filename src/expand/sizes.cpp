#include "expand/sizes.h"

#include <algorithm>
#include <iterator>
#include <span>

#include "core/error.h"
#include "core/limits.h"
#include "graph/reference/reference.h"

namespace qfuse::expand {

using namespace graph;

namespace {

/// The result of `op` on scalars, of which the caller knows the range.
Count symbol_for(Builder& builder, const Op& op, const Counts& inputs, std::int64_t least,
                 std::int64_t most) {
  if (least == most) return least;
  const Term value = builder.once(std::string(signature(op).name), inputs, [&] {
    Terms sides;
    for (const Count& input : inputs) sides.push_back(scalar_of(builder, input));
    if (is<Where>(op)) sides.front() = builder.emit(Cast{DType::boolean}, {sides.front()});
    const Term result = builder.emit(op, sides);
    return result.type() == DType::i64 ? result : builder.emit(Cast{DType::i64}, {result});
  });
  return Count(Symbol{value.id, least, most});
}

}  // namespace

Term scalar_of(Builder& builder, const Count& count) {
  return builder.once("scalar", {count}, [&] {
    std::optional<Term> sum;
    if (count.constant() != 0 || count.is_fixed()) sum = builder.integer(count.constant());
    for (const auto& [symbol, factor] : count.factors()) {
      Term term = builder.term(symbol.value);
      if (factor != 1) term = builder.emit(Mul{}, {term, builder.integer(factor)});
      sum = sum ? builder.emit(Add{}, {*sum, term}) : term;
    }
    return *sum;
  });
}

Term tensor_of(Builder& builder, const Counts& numbers, const Shape& shape, DType type) {
  if (are_fixed(numbers))
    return builder.constant(reference::from_integers(type, shape, capacity_of(numbers)));
  Terms lists;
  for (const Count& number : numbers)
    lists.push_back(builder.emit(Reshape{}, {scalar_of(builder, number), builder.integers({1})}));
  const Term list = lists.size() == 1 ? lists.front() : builder.emit(Concat{}, lists);
  Term tensor = builder.emit(Reshape{}, {list, builder.integers(shape)});
  if (type != DType::i64) tensor = builder.emit(Cast{type}, {tensor});
  tensor.numbers = numbers;
  return tensor;
}

Counts numbers_of(const Term& x) {
  if (!x.numbers.empty()) return x.numbers;
  if (is_float(x.type())) fail("{} is {}; expected integers", x.shown(), to_string(x.type()));
  if (const std::optional<Tensor> elements = x.known()) return counts_of(integers_of(*elements));
  const std::int64_t length = element_count(x.shape());
  if (length > 2 * limits::kAxes) fail("{} is too long to describe a shape", x.shown());

  Builder& b = *x.builder;
  const bool is_flag = x.type() == DType::boolean;
  Counts numbers;
  // Exporters join a shape of computed and fixed extents, and the fixed ones should stay so.
  if (const std::optional<NodeId> producer = b.graph().producer(x.id)) {
    const Node node = b.graph().node(*producer);
    if (is_reshape(node.op) || (is<Concat>(node.op) && x.rank() == 1)) {
      for (const ValueId part :
           std::span(node.inputs).first(is<Concat>(node.op) ? node.inputs.size() : 1))
        std::ranges::copy(numbers_of(b.term(part)), std::back_inserter(numbers));
      return numbers;
    }
  }
  for (std::int64_t i = 0; i < length; ++i) {
    const Term element = b.once("element", {static_cast<std::int64_t>(x.id), i}, [&] {
      Term one = b.emit(Cast{DType::i64}, {b.emit(Reshape{}, {x, b.integers({-1})})});
      if (length > 1) one = b.emit(Slice{}, {one, b.integers({i}), b.integers({i + 1})});
      return b.emit(Reshape{}, {one, b.integers({})});
    });
    numbers.emplace_back(Symbol{element.id, is_flag ? 0 : INT64_MIN, is_flag ? 1 : INT64_MAX});
  }
  return numbers;
}

Count number_of(const Term& x) {
  const Counts all = numbers_of(x);
  if (all.size() != 1) fail("{} has {} elements; expected one", x.shown(), all.size());
  return all.front();
}

Count product(Builder& builder, const Count& a, const Count& b) {
  if (a.is_fixed()) return b * a.constant();
  if (b.is_fixed()) return a * b.constant();
  const auto [least, most] =
      std::minmax({saturated_product(a.least(), b.least()), saturated_product(a.least(), b.most()),
                   saturated_product(a.most(), b.least()), saturated_product(a.most(), b.most())});
  return symbol_for(builder, Mul{}, {std::min(a, b), std::max(a, b)}, least, most);
}

Count volume(Builder& builder, const Counts& extents) {
  Count fixed = 1;
  Count open = 1;
  for (const Count& extent : extents) {
    Count& part = extent.is_fixed() ? fixed : open;
    part = product(builder, part, extent);
  }
  return open * fixed.constant();
}

Count quotient(Builder& builder, const Count& a, const Count& divisor) {
  if (const std::optional<Count> exact = a.divided_by(divisor)) return *exact;
  const Count by = maximum(builder, divisor, 1);
  return symbol_for(builder, Div{}, {a, by},
                    std::min(a.least() / by.least(), a.least() / by.most()),
                    std::max(a.most() / by.least(), a.most() / by.most()));
}

Count minimum(Builder& builder, const Count& a, const Count& b) {
  if (a.most() <= b.least() || (a - b).most() <= 0) return a;
  if (b.most() <= a.least() || (b - a).most() <= 0) return b;
  return symbol_for(builder, Combine{Combine::Kind::min}, {std::min(a, b), std::max(a, b)},
                    std::min(a.least(), b.least()), std::min(a.most(), b.most()));
}

Count maximum(Builder& builder, const Count& a, const Count& b) {
  if (a.most() <= b.least() || (a - b).most() <= 0) return b;
  if (b.most() <= a.least() || (b - a).most() <= 0) return a;
  return symbol_for(builder, Combine{Combine::Kind::max}, {std::min(a, b), std::max(a, b)},
                    std::max(a.least(), b.least()), std::max(a.most(), b.most()));
}

Count is_less(Builder& builder, const Count& a, const Count& b) {
  return symbol_for(builder, Combine{Combine::Kind::less}, {a, b}, (a - b).most() < 0 ? 1 : 0,
                    (a - b).least() < 0 ? 1 : 0);
}

Count is_equal(Builder& builder, const Count& a, const Count& b) {
  const bool is_possible = (a - b).least() <= 0 && (a - b).most() >= 0;
  return symbol_for(builder, Combine{Combine::Kind::equal}, {a, b}, a == b ? 1 : 0,
                    is_possible ? 1 : 0);
}

Count choose(Builder& builder, const Count& condition, const Count& chosen,
             const Count& otherwise) {
  if (condition == 0 || chosen == otherwise) return otherwise;
  if (condition.is_fixed()) return chosen;
  return symbol_for(builder, Where{}, {condition, chosen, otherwise},
                    std::min(chosen.least(), otherwise.least()),
                    std::max(chosen.most(), otherwise.most()));
}

Count narrowed(Builder& builder, const Count& count, std::int64_t least, std::int64_t most) {
  if (count.least() >= least && count.most() <= most) return count;
  return Count(Symbol{scalar_of(builder, count).id, std::clamp(count.least(), least, most),
                      std::clamp(count.most(), least, most)});
}

Count checked(Builder& builder, const Count& count, const Count& least, const Count& most,
              const std::string& problem) {
  const bool is_within = count.least() >= least.least() && count.most() <= most.most();
  if ((count - least).least() >= 0 && (count - most).most() <= 0 && is_within) return count;
  if (!builder.guard && ((count - least).most() < 0 || (count - most).least() > 0))
    fail("{}", problem);

  const Count counted =
      builder.guard ? choose(builder, number_of(*builder.guard), count, least) : count;
  const Term result = builder.once("check", {counted, least, most}, [&] {
    const Check check{Check::Rule::range, formatted("{}: {}", builder.place.description, problem)};
    return builder.checks.emplace_back(builder.emit(
        check, {scalar_of(builder, counted), scalar_of(builder, least), scalar_of(builder, most)}));
  });
  if (is_within) return count;
  const std::int64_t lowest =
      builder.guard ? least.least() : std::max(count.least(), least.least());
  return Count(Symbol{result.id, lowest, std::max(lowest, std::min(count.most(), most.most()))});
}

Count agreed(Builder& builder, const Count& a, const Count& b, const std::string& problem) {
  if (a == b) return a;
  if (a.is_fixed() && b.is_fixed()) fail("{}", problem);
  const bool is_first = a.is_fixed() || (!b.is_fixed() && a.most() <= b.most());
  const Count& better = is_first ? a : b;
  checked(builder, is_first ? b : a, better, better, problem);
  return better;
}

Count as_extent(Builder& builder, const Count& count) {
  if (count.is_fixed() && count.constant() >= 0) return count;
  const Count size = checked(builder, count, 0, INT64_MAX, "a size is negative");
  if (const std::optional<std::int64_t> bound = builder.bounds().max_dynamic_size)
    return checked(builder, size, 0, *bound,
                   formatted("a size that depends on the data exceeds {}, the bound that the "
                             "engine was built for\n  help: raise it with --max-dynamic-size",
                             *bound));
  if (size.most() > limits::kTableEntries)
    fail(
        "a size depends on the data, and the model does not keep it within {}\n"
        "  help: give a bound with --max-dynamic-size",
        limits::kTableEntries);
  return size;
}

}  // namespace qfuse::expand
