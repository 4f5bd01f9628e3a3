// Gathers, scatters and masks.

#include <limits>
#include <numeric>

#include "expand/apply.h"
#include "expand/indices.h"
#include "expand/operators/site.h"
#include "expand/padding.h"
#include "expand/sizes.h"
#include "graph/infer.h"

namespace qfuse::expand {

using namespace graph;

namespace {

Counts some_axes(const Term& x, std::int64_t first, std::int64_t end) {
  return {x.extents.begin() + first, x.extents.begin() + end};
}

std::int64_t room_for(const Counts& extents) { return element_count(capacity_of(extents)); }

/// Requires that the indices are no longer than the data, along all axes but one.
void require_within(const Term& data, const Term& indices, std::size_t axis) {
  require_rank(indices, data.rank());
  for (std::size_t i = 0; i < data.rank(); ++i)
    if (i != axis)
      checked(*data.builder, indices.extents[i], 0, data.extents[i],
              formatted("the indices {} do not fit {}", indices.shown(), data.shown()));
}

Items gather_elements_node(const Site& node) {
  const Term& data = node.input(0);
  const Term& indices = node.input(1);
  const std::size_t axis = resolve_axis(node.integer("axis", 0), data.rank());
  require_within(data, indices, axis);
  Counts extents = indices.extents;
  extents[axis] = data.extents[axis];
  return {gather_elements(fitted(data, extents), indices, axis)};
}

/// Turns the coordinates along the last axis of `indices` into one index into the capacity of
/// `axes`, as a list that is not open.
Term flat_indices(const Term& indices, const Counts& axes, Check::Rule rule) {
  Builder& b = *indices.builder;
  if (axes.empty()) fail("the indices {} have no coordinates", indices.shown());
  if (axes.size() == 1 && rule == Check::Rule::index)
    return flatten(indices_to_gather(indices, axes.front()).padded());
  const Term checked = checked_indices(indices, axes, rule).padded();
  if (axes.size() == 1) return flatten(checked);
  const bool fits = room_for(axes) <= std::numeric_limits<int>::max();
  const Term places = fits ? checked : cast(checked, DType::i64);
  Integers strides;
  for (auto axis = axes.begin(); axis != axes.end(); ++axis)
    strides.push_back(room_for({axis + 1, axes.end()}));
  return flatten(
      reduce(Reduce::Kind::sum, places * cast(b.integers(strides), places.type()), {-1}));
}

/// How many of the data's axes the indices name, after the first `batch_axes`.
std::int64_t indexed_axes(const Term& data, const Term& indices, std::int64_t batch_axes) {
  const std::int64_t depth = indices.length(-1);
  if (batch_axes < 0 || batch_axes >= std::ssize(indices.extents) ||
      batch_axes + depth > std::ssize(data.extents))
    fail("the indices {} do not fit {}", indices.shown(), data.shown());
  return depth;
}

Items gather_nd(const Site& node) {
  Builder& b = node.builder();
  const Term& given = node.input(0);
  const std::int64_t batch_axes = node.integer("batch_dims", 0);
  const std::int64_t end = batch_axes + indexed_axes(given, node.input(1), batch_axes);
  Counts own = given.extents;
  Counts extents = node.input(1).extents;
  for (std::int64_t i = 0; i < batch_axes; ++i)
    own[i] = extents[i] = agreed(b, own[i], extents[i], "its inputs differ along the batch axes");
  const Term data = fitted(given, own);
  const Term indices = fitted(node.input(1), extents);
  const Counts rest = some_axes(data, end, std::ssize(own));
  extents.pop_back();
  extents.insert(extents.end(), rest.begin(), rest.end());

  const Counts axes = some_axes(data, batch_axes, end);
  const Term places = flat_indices(indices, axes, Check::Rule::index);
  const std::int64_t samples = room_for(some_axes(data, 0, batch_axes));
  if (room_for(extents) == 0 || room_for(axes) == 0)
    return {broadcast(b.number(0, data.type()), extents)};
  const Term rows = reshape(data.padded(), {samples, room_for(axes), room_for(rest)});
  const Term picked =
      b.emit(GatherElements{1}, {rows, reshape(places, {samples, places.length(0) / samples, 1})});
  return {reshape(picked, counts_of(capacity_of(extents))).with_extents(extents)};
}

/// `places` are checked, and broadcast to `updates`. Neither is open.
Term scatter_as_asked(const Site& node, const Term& data, const Term& places, const Term& updates,
                      std::size_t axis) {
  constexpr std::size_t kMean = 5;
  const std::size_t asked = node.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (asked != kMean)
    return scatter(data, places, updates, axis, static_cast<Scatter::Reduction>(asked));
  const Term one = node.builder().number(1, data.type());
  const Term terms = scatter(broadcast(one, data.extents), places, broadcast(one, updates.extents),
                             axis, Scatter::Reduction::add);
  const Term sums = scatter(data, places, updates, axis, Scatter::Reduction::add);
  // A mean of integers rounds down, where Div would truncate.
  return (is_float(data.type()) ? sums : sums - combine(Combine::Kind::mod, sums, terms)) / terms;
}

Items scatter_elements(const Site& node) {
  const Term& data = node.input(0);
  const std::size_t axis = resolve_axis(node.integer("axis", 0), data.rank());
  require_within(data, node.input(1), axis);
  require_rank(node.input(2), data.rank());
  Counts extents = node.input(1).extents;
  for (std::size_t i = 0; i < extents.size(); ++i)
    extents[i] = agreed(node.builder(), extents[i], node.input(2).extents[i],
                        "its indices and updates differ in shape");
  Term places =
      checked_indices(fitted(node.input(1), extents), {data.extents[axis]}, Check::Rule::place)
          .padded();
  Term updates = fitted(node.input(2), extents).padded();
  for (std::size_t i = 0; i < extents.size(); ++i) {
    if (i == axis) continue;
    const std::int64_t room = data.extents[i].most();
    const std::int64_t lacking = std::max<std::int64_t>(room - extents[i].most(), 0);
    places = with_capacity(pad(places, static_cast<std::int64_t>(i), lacking, -1), i, room);
    updates = with_capacity(updates, i, room);
  }
  return {scatter_as_asked(node, data, places, updates, axis)};
}

/// With constant places, each row of the result is known to come from one row of the inputs.
Term replace_rows(const Term& data, const Integers& places, const Term& updates) {
  const std::int64_t rows = data.length(0);
  Integers sources(rows);
  std::iota(sources.begin(), sources.end(), std::ssize(places));
  for (std::int64_t i = 0; i < std::ssize(places); ++i)
    if (places[i] >= 0) sources[places[i]] = i;
  const bool replaces_all = std::ranges::max(sources) < std::ssize(places);
  if (replaces_all && rows == std::ssize(places) && std::ranges::is_sorted(sources)) return updates;
  return gather(replaces_all ? updates : concat({updates, data}, 0),
                data.builder->integers(sources), 0);
}

Items scatter_nd(const Site& node) {
  Builder& b = node.builder();
  const Term& data = node.input(0);
  const Term& given = node.input(2);
  const std::int64_t depth = indexed_axes(data, node.input(1), 0);
  const Counts rest = some_axes(data, depth, std::ssize(data.extents));
  Counts own = node.input(1).extents;
  Counts extents(own.begin(), own.end() - 1);
  extents.insert(extents.end(), rest.begin(), rest.end());
  require_rank(given, extents.size());
  for (std::size_t i = 0; i < extents.size(); ++i) {
    const Count common = agreed(b, extents[i], given.extents[i],
                                formatted("the updates {} do not fit the indices", given.shown()));
    if (i + 1 < own.size()) own[i] = extents[i] = common;
  }
  if (room_for(extents) == 0) return {data};

  const Counts axes = some_axes(data, 0, depth);
  const Term places = flat_indices(fitted(node.input(1), own), axes, Check::Rule::place);
  const Term rows = reshape(data.padded(), {room_for(axes), room_for(rest)});
  const Term updates = reshape(fitted(given, extents).padded(), {places.length(0), room_for(rest)});
  const bool replaces = node.find<std::string>("reduction").value_or("none") == "none";
  const Term result = replaces && places.known() && room_for(axes) > 0
                          ? replace_rows(rows, fixed_integers(places), updates)
                          : scatter_as_asked(node, rows, unsqueeze(places, 1), updates, 0);
  return {reshape(result, data.padded().extents).with_extents(data.extents)};
}

Items cum_sum(const Site& node) {
  const Term& x = node.input(0);
  return {cumulative_sum(x, resolve_axis(fixed_integer(node.input(1)), x.rank()),
                         node.flag("exclusive"), node.flag("reverse"))};
}

Items trilu(const Site& node) {
  Builder& b = node.builder();
  const Term& x = node.input(0);
  Term diagonal = unsqueeze(numbers_below(b, x.extent(-2)), 1);
  if (node.has(1)) {
    const Term reach = b.integer(x.extent(-2).most() + x.extent(-1).most());
    diagonal = diagonal + apply_op(Clip{}, {reshape(node.input(1), {}), reach * -1, reach});
  }
  const Combine::Kind keeps = node.integer("upper", 1) != 0 ? Combine::Kind::less_or_equal
                                                            : Combine::Kind::greater_or_equal;
  return {where(combine(keeps, diagonal, numbers_below(b, x.extent(-1))), x, 0)};
}

Items one_hot(const Site& node) {
  Builder& b = node.builder();
  const std::int64_t depth = fixed_integer(node.input(1));
  const std::size_t rank = node.input(0).rank() + 1;
  const std::size_t axis = resolve_axis(node.integer("axis", -1), rank);
  const Term& values = node.input(2);
  if (depth < 1) fail("its depth is {}; expected at least 1", depth);
  if (values.extents != Counts{2}) fail("its values are {}; expected two", values.shown());
  const Term index = unsqueeze(cast(node.input(0), DType::i64), static_cast<std::int64_t>(axis));
  const Term place = where(less(index, 0), index + b.integer(depth), index);
  return {where(equal(place, along_axis(b.iota(depth), axis, rank)), pick(values, 0, 1),
                pick(values, 0, 0))};
}

Items reverse_sequence(const Site& node) {
  Builder& b = node.builder();
  const Term& x = node.input(0);
  const std::size_t time = resolve_axis(node.integer("time_axis", 0), x.rank());
  const std::size_t batch = resolve_axis(node.integer("batch_axis", 1), x.rank());
  if (time == batch) fail("time_axis and batch_axis are both {}", time);
  const Term step = along_axis(numbers_below(b, x.extents[time]), time, x.rank());
  const Term length = along_axis(node.input(1), batch, x.rank());
  const Term source = where(less(step, length), length - step - 1, step);
  Counts extents(x.rank() - source.rank(), 1);
  extents.insert(extents.end(), source.extents.begin(), source.extents.end());
  return {gather_elements(x, reshape(source, extents), time)};
}

Items center_crop_pad(const Site& node) {
  Builder& b = node.builder();
  Term x = node.input(0);
  const Integers sizes = fixed_integers(node.input(1));
  Integers axes = node.integers("axes");
  if (axes.empty()) axes = fixed_integers(b.iota(std::ssize(x.extents)));
  if (sizes.size() != axes.size()) fail("it has {} sizes; expected {}", sizes.size(), axes.size());
  Integers pads(2 * axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    if (sizes[i] < 0) fail("a size is {}", sizes[i]);
    const std::int64_t growth = sizes[i] - x.length(axes[i]);
    pads[i] = growth / 2;
    pads[i + axes.size()] = growth - growth / 2;
  }
  return {apply_op(Pad{}, {x, b.integers(pads), b.number(0, x.type()), b.integers(axes)})};
}

}  // namespace

Definitions indexing_operators() {
  return {{"GatherElements", gather_elements_node, 2, 2, {"axis"}},
          {"GatherND", gather_nd, 2, 2, {"batch_dims"}},
          {"ScatterElements", scatter_elements, 3, 3, {"axis", "reduction"}},
          {"ScatterND", scatter_nd, 3, 3, {"reduction"}},
          {"CumSum", cum_sum, 2, 2, {"exclusive", "reverse"}},
          {"Trilu", trilu, 1, 2, {"upper"}},
          {"OneHot", one_hot, 3, 3, {"axis"}, {{.like = 2}}},
          {"ReverseSequence", reverse_sequence, 2, 2, {"batch_axis", "time_axis"}},
          {"CenterCropPad", center_crop_pad, 2, 2, {"axes"}}};
}

}  // namespace qfuse::expand
