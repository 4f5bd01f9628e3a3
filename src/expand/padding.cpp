#include "expand/padding.h"

#include <algorithm>

#include "core/error.h"
#include "expand/apply.h"
#include "expand/sizes.h"
#include "expand/terms.h"

namespace qfuse::expand {

using namespace graph;

namespace {

/// Leaves the first extent to be worked out, so that the node also serves other batch sizes.
Term plain_reshape(const Term& x, Shape shape) {
  if (capacity_of(x.extents) == shape) return x.padded();
  const std::int64_t elements = element_count(shape);
  if (elements != element_count(capacity_of(x.extents)))
    fail("{} does not fit the shape {}", x.shown(), to_string(shape));
  if (elements > 0 && !shape.empty()) shape.front() = -1;
  return x.builder->emit(Reshape{.allow_zero = true}, {x, x.builder->integers(shape)});
}

/// The extents, with each fixed one merged into the one before it. Tensors with the same groups
/// have their padding in the same places.
Counts groups_of(const Counts& extents) {
  Counts groups{1};
  for (const Count& extent : extents)
    if (extent.is_fixed())
      groups.back() = groups.back() * extent.constant();
    else
      groups.push_back(extent);
  if (groups.front() == 1 && groups.size() > 1) groups.erase(groups.begin());
  return groups;
}

/// The reverse of packed().
Term unpacked(const Term& list, const Counts& extents) {
  Builder& b = *list.builder;
  const Shape capacity = capacity_of(extents);
  const Counts groups = groups_of(extents);
  if (groups.size() == 1 || list.length(0) == 0 || element_count(capacity) == 0)
    return plain_reshape(with_capacity(list, 0, element_count(capacity)), capacity);

  Term places = b.iota(groups.front().most());
  for (const Count& group : std::span(groups).subspan(1))
    places = unsqueeze(places * scalar_of(b, group), -1) + b.iota(group.most());
  places = apply_op(Clip{}, {places, b.integer(0), b.integer(list.length(0) - 1)});
  return plain_reshape(b.emit(Gather{}, {list, places}), capacity);
}

}  // namespace

std::optional<Term> real_elements(Builder& builder, const Counts& extents, bool minds_guard) {
  std::optional<Term> flags = minds_guard ? builder.guard : std::nullopt;
  for (std::size_t axis = 0; axis < extents.size(); ++axis) {
    const Count& extent = extents[axis];
    if (extent.is_fixed()) continue;
    const Term list = builder.once("mask", {extent}, [&] {
      return less(builder.iota(extent.most()), scalar_of(builder, extent));
    });
    const Term own = along_axis(list, axis, extents.size());
    flags = flags ? both(*flags, own) : own;
  }
  return flags;
}

Term fill_padding(const Term& x, const std::vector<bool>& axes, const Term& value) {
  Counts marked = x.extents;
  for (std::size_t axis = 0; axis < marked.size(); ++axis)
    if (!axes[axis]) marked[axis] = 1;
  const std::optional<Term> is_real = real_elements(*x.builder, marked, false);
  return is_real ? x.builder->emit(Where{}, {*is_real, x, value}).with_extents(x.extents) : x;
}

Term with_capacity(const Term& x, std::size_t axis, std::int64_t capacity) {
  const auto along = static_cast<std::int64_t>(axis);
  const std::int64_t present = x.extents[axis].most();
  Counts extents = x.extents;
  extents[axis] = capacity;
  const Term all = x.padded();
  return (capacity < present ? slice(all, along, 0, capacity)
                             : pad(all, along, capacity - present, 0))
      .with_extents(extents);
}

Term fitted(const Term& x, const Counts& extents) {
  if (x.extents == extents) return x;
  Term result = x;
  for (std::size_t axis = 0; axis < extents.size(); ++axis)
    result = with_capacity(result, axis, extents[axis].most());
  return result.with_extents(extents);
}

Counts fit_together(Terms& sides) {
  Counts common;
  for (const Term& side : sides) {
    if (side.rank() > common.size()) common.insert(common.begin(), side.rank() - common.size(), 1);
    auto so_far = common.end() - std::ssize(side.extents);
    for (const Count& own : side.extents) {
      if (*so_far == 1)
        *so_far = own;
      else if (own != 1 && own != *so_far)
        *so_far = agreed(*side.builder, *so_far, own,
                         formatted("{} does not broadcast with the other inputs", side.shown()));
      ++so_far;
    }
  }
  for (Term& side : sides) {
    Counts extents(common.end() - std::ssize(side.extents), common.end());
    for (std::size_t axis = 0; axis < extents.size(); ++axis)
      if (side.extents[axis] == 1) extents[axis] = 1;
    side = fitted(side, extents);
  }
  return common;
}

Term packed(const Term& x) {
  Builder& b = *x.builder;
  const Counts groups = groups_of(x.extents);
  const Term list = plain_reshape(x, {element_count(capacity_of(x.extents))});
  if (groups.size() == 1 || list.length(0) == 0) return list;

  Term rest = b.iota(list.length(0));
  Term places = b.integer(0);
  std::int64_t stride = 1;
  for (auto group = groups.rbegin(); group != groups.rend(); stride *= group->most(), ++group) {
    const Term divisor = scalar_of(b, maximum(b, *group, 1));
    places = places + b.emit(Combine{Combine::Kind::mod}, {rest, divisor}) * b.integer(stride);
    rest = b.emit(Div{}, {rest, divisor});
  }
  return b.emit(Gather{}, {list, places});
}

Term reshape(const Term& x, const Counts& extents) {
  if (x.extents == extents) return x;
  const bool keeps_places =
      groups_of(x.extents) == groups_of(extents) || (!x.is_open() && are_fixed(extents));
  Term result =
      keeps_places ? plain_reshape(x, capacity_of(extents)) : unpacked(packed(x), extents);
  result = result.with_extents(extents);
  if (!result.is_open()) result.numbers = x.numbers;
  return result;
}

}  // namespace qfuse::expand
