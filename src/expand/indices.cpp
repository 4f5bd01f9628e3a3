#include "expand/indices.h"

#include <limits>

#include "core/error.h"
#include "core/math.h"
#include "expand/padding.h"
#include "expand/sizes.h"
#include "expand/terms.h"
#include "graph/infer.h"

namespace qfuse::expand {

using namespace graph;

namespace {

std::vector<bool> only_axis(std::size_t axis, std::size_t rank) {
  return marked_axes({static_cast<std::int64_t>(axis)}, rank);
}

/// A GPU gives a line one block at most, so a long one is summed in rows.
Term sums_of_list(const Term& list) {
  constexpr std::int64_t kLongestLine = 1 << 16;
  constexpr std::int64_t kRow = 1 << 12;
  const std::int64_t length = list.length(0);
  if (length <= kLongestLine) return cumulative_sum(list, 0);
  const std::int64_t rows = ceil_div(length, kRow);
  const Term within =
      cumulative_sum(reshape(pad(list, 0, rows * kRow - length, 0), {rows, kRow}), 1);
  const Term before = cumulative_sum(slice(within, 1, kRow - 1, kRow), 0, true);
  return flatten(within + before);
}

/// Whether they come from positions_of() a list that is no longer, so that even their padding fits.
bool are_positions_within(const Term& indices, std::int64_t extent) {
  const Graph& graph = indices.builder->graph();
  for (ValueId value = indices.id; const std::optional<NodeId> node = graph.producer(value);) {
    const Op& op = graph.node(*node).op;
    if (!is_reshape(op) && !is<Transpose, Positions>(op)) return false;
    value = graph.input(*node, 0);
    if (is<Positions>(op)) return element_count(graph.shape(value)) <= extent;
  }
  return false;
}

}  // namespace

Term checked_indices(const Term& indices, const Counts& extents, Check::Rule rule) {
  Builder& b = *indices.builder;
  // A scatter reads its places many times.
  const bool narrows = rule == Check::Rule::place &&
                       element_count(capacity_of(extents)) <= std::numeric_limits<int>::max();
  const Check check{rule,
                    formatted("{}: an index in '{}' lies outside its axis", b.place.description,
                              b.graph().name(indices.id)),
                    narrows};
  const Term limits = extents.size() == 1 ? scalar_of(b, extents.front())
                                          : tensor_of(b, extents, {std::ssize(extents)});
  const Term counts =
      real_elements(b, indices.extents, true).value_or(b.integer(1, DType::boolean));
  return b.emit(check, {indices, limits, counts}).with_extents(indices.extents);
}

Term indices_to_gather(const Term& indices, const Count& extent) {
  const bool is_plain =
      extent.is_fixed() && !indices.is_open() && (!indices.builder->guard || indices.known());
  return is_plain || are_positions_within(indices, extent.least())
             ? indices
             : checked_indices(indices, {extent});
}

Term gather_elements(const Term& data, const Term& indices, std::size_t axis) {
  Counts extents = data.extents;
  extents[axis] = indices.extents[axis];
  const Term places = indices_to_gather(indices, data.extents[axis]);
  const Term source =
      data.extents[axis] == 0 && indices.is_open() ? with_capacity(data, axis, 1) : data;
  return data.builder->emit(GatherElements{axis}, {source, places}).with_extents(extents);
}

Term scatter(const Term& data, const Term& indices, const Term& updates, std::size_t axis,
             Scatter::Reduction reduction) {
  if (element_count(capacity_of(updates.extents)) == 0) return data;
  using enum Scatter::Reduction;
  if (data.type() == DType::boolean)
    reduction = reduction == add ? max : reduction == mul ? min : reduction;
  return data.builder->emit(Scatter{axis, reduction}, {data, indices, updates})
      .with_extents(data.extents);
}

Term cumulative_sum(const Term& x, std::size_t axis, bool exclusive, bool reverse) {
  Builder& b = *x.builder;
  const Term terms = fill_padding(x, only_axis(axis, x.rank()), b.number(0, x.type()));
  return b.emit(CumSum{axis, exclusive, reverse}, {terms}).with_extents(x.extents);
}

Term positions_of(const Term& flags, const std::optional<Count>& count) {
  Builder& b = *flags.builder;
  const std::int64_t length = flags.extent(0).most();
  if (length == 0) return b.integers({});
  const Term real = fill_padding(flags, {true}, b.integer(0, DType::boolean)).padded();
  const Term sums = sums_of_list(cast(real, DType::i64));
  const Term total = pick(sums, 0, sums.length(0) - 1);
  const Count found = count           ? *count
                      : total.known() ? number_of(total)
                                      : as_extent(b, Count(Symbol{total.id, 0, length}));
  return b.emit(Positions{found.most()}, {sums}).with_extents({found});
}

Term take(const Term& x, const Term& indices, std::size_t axis) {
  const auto along = static_cast<std::int64_t>(axis);
  Counts extents = x.extents;
  extents.insert(extents.erase(extents.begin() + along), indices.extents.begin(),
                 indices.extents.end());
  // Open indices into nothing have only padding.
  const Term source = x.extents[axis] == 0 && indices.is_open() ? with_capacity(x, axis, 1) : x;
  return x.builder->emit(Gather{along}, {source, indices}).with_extents(extents);
}

}  // namespace qfuse::expand
