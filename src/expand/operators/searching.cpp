// Operators that keep some elements, as many as the data has.

#include "expand/apply.h"
#include "expand/indices.h"
#include "expand/operators/site.h"
#include "expand/padding.h"
#include "expand/sizes.h"
#include "graph/infer.h"

namespace qfuse::expand {

using namespace graph;

namespace {

Term coordinates_of_non_zeros(const Term& given) {
  Builder& b = *given.builder;
  const Term x = given.rank() == 0 ? unsqueeze(given, 0) : given;
  const Term flags = fill_padding(cast(x, DType::boolean), std::vector(x.rank(), true),
                                  b.integer(0, DType::boolean));
  const Term places = unsqueeze(positions_of(flatten(flags.padded())), 0);
  if (x.rank() == 1) return places;
  const Shape capacity = capacity_of(x.extents);
  Integers strides;
  for (auto axis = capacity.begin(); axis != capacity.end(); ++axis)
    strides.push_back(element_count({axis + 1, capacity.end()}));
  const auto column = [&](const Integers& numbers) { return unsqueeze(b.integers(numbers), 1); };
  return combine(Combine::Kind::mod, places / column(strides), column(capacity));
}

/// PyTorch writes a NonZero for each tensor that one mask filters.
Items non_zero(const Site& node) {
  const Term& x = node.input(0);
  const auto find = [&] { return coordinates_of_non_zeros(x); };
  Counts key = x.extents;
  key.emplace_back(static_cast<std::int64_t>(x.id));
  return {node.builder().guard ? find() : node.builder().once("non-zero", key, find)};
}

/// Without an axis, these operators work on all elements as one list.
std::pair<Term, std::size_t> with_axis(const Site& node) {
  const Term& x = node.input(0);
  const std::optional<std::int64_t> axis = node.find<std::int64_t>("axis");
  return axis ? std::pair(x, resolve_axis(*axis, x.rank())) : std::pair(flatten(x), std::size_t{0});
}

Items compress(const Site& node) {
  const auto [x, axis] = with_axis(node);
  const Term& given = node.input(1);
  require_rank(given, 1);
  const Count length = minimum(node.builder(), given.extent(0), x.extents[axis]);
  return {take(x, positions_of(fitted(cast(given, DType::boolean), {length})), axis)};
}

/// Where the elements of a list lie, from the smallest on. Of equals the earlier comes first.
Term ascending_order(const Term& list) {
  const Term keys = list.type() == DType::boolean ? cast(list, DType::u8) : list;
  return apply_op(TopK{0, false, true}, {keys, tensor_of(*list.builder, list.extents, {1})});
}

/// A list of `length` zeros, to which each of `numbers` is added at its place.
Term added_at(const Count& length, const Term& places, const Term& numbers) {
  return scatter(broadcast(places.builder->integer(0), {length}),
                 checked_indices(places, {length}, Check::Rule::place),
                 broadcast(numbers, places.extents), 0, Scatter::Reduction::add);
}

/// For each of some sorted rows, whether it differs from the one before. NaNs are all alike.
Term starts_run(const Term& rows) {
  const Term number = numbers_below(*rows.builder, rows.extent(0));
  const Term before = take(rows, combine(Combine::Kind::max, number - 1, 0), 0);
  Term differs = negated(equal(rows, before));
  if (is_float(rows.type()))
    differs =
        both(differs, combine(Combine::Kind::either, equal(rows, rows), equal(before, before)));
  return combine(Combine::Kind::either, reduce(Reduce::Kind::max, differs, {1}, false),
                 equal(number, 0));
}

Items unique(const Site& node) {
  Builder& b = node.builder();
  const auto [x, axis] = with_axis(node);
  const Term rows = apply_op(Flatten{}, {move_axis(x, static_cast<std::int64_t>(axis), 0)});
  const Count& length = rows.extent(0);
  if (length == 0) return {x, b.integers({}), b.integers({}), b.integers({})};

  // Stable sorts by each column, from the last on, order the rows.
  Term order = numbers_below(b, length);
  for (std::int64_t column = rows.length(1); column-- > 0;)
    order = take(order, ascending_order(take(pick(rows, 1, column), order, 0)), 0);
  const Term is_first = starts_run(take(rows, order, 0));
  Term firsts = take(order, positions_of(is_first), 0);
  const Count distinct = firsts.extent(0);
  Term groups = cumulative_sum(cast(is_first, DType::i64), 0) - 1;
  if (node.integer("sorted", 1) == 0) {
    const Term by_place = ascending_order(firsts);
    firsts = take(firsts, by_place, 0);
    groups = gather(added_at(distinct, by_place, numbers_below(b, distinct)), groups, 0);
  }
  return {take(x, firsts, axis), firsts, added_at(length, order, groups),
          added_at(distinct, groups, b.integer(1))};
}

}  // namespace

Definitions searching_operators() {
  const Output elements{.decides_size = true};
  const Output indices{.type = DType::i64, .decides_size = true};
  return {{"NonZero", non_zero, 1, 1, {}, {indices}},
          {"Compress", compress, 2, 2, {"axis"}, {elements}},
          {"Unique", unique, 1, 1, {"axis", "sorted"}, {elements, indices, indices, indices}}};
}

}  // namespace qfuse::expand
