// Operators that move elements, where an input is open or a parameter depends on data.

#include <algorithm>

#include "core/error.h"
#include "core/limits.h"
#include "expand/apply.h"
#include "expand/indices.h"
#include "expand/padding.h"
#include "expand/sizes.h"
#include "expand/terms.h"
#include "graph/permutation.h"

namespace qfuse::expand {

using namespace graph;

namespace {

/// first, first + step and so on, as an open list of `count` indices into an axis of `x`. Its
/// padding is valid too.
Term steps_through(const Term& x, std::size_t axis, const Count& first, std::int64_t step,
                   const Count& count) {
  Builder& b = *x.builder;
  const Term steps = b.iota(count.most()) * b.integer(step) + scalar_of(b, first);
  const std::int64_t last = std::max<std::int64_t>(x.extents[axis].most() - 1, 0);
  return apply_op(Clip{}, {steps, b.integer(0), b.integer(last)}).with_extents({count});
}

Term slice_axis(const Term& x, std::size_t axis, const Count& start, const Count& end,
                std::int64_t step) {
  Builder& b = *x.builder;
  const Count& extent = x.extents[axis];
  const std::int64_t capacity = extent.most();
  if (step == 0) fail("a step is 0");
  if (capacity == 0) return x;
  step = std::clamp(step, -capacity, capacity);
  const auto resolved = [&](const Count& given, const Count& least, const Count& most) {
    const Count near = maximum(b, minimum(b, given, capacity), -capacity - 1);
    const Count place = choose(b, is_less(b, near, 0), near + extent, near);
    return minimum(b, maximum(b, place, least), most);
  };
  const bool starts_at_front = step > 0 && start.is_fixed() && start.constant() >= 0;
  const Count last = step > 0 ? extent : extent - 1;
  const Count first = starts_at_front ? minimum(b, start, capacity) : resolved(start, 0, last);
  const Count stop = resolved(end, step > 0 ? 0 : -1, last);
  const bool ends_near_back = step > 0 && start.is_fixed() && start.constant() < 0;
  const Count span = narrowed(b, maximum(b, step > 0 ? stop - first : first - stop, 0), 0,
                              ends_near_back ? -std::max(start.constant(), -capacity) : capacity);
  const Count count = quotient(b, span + std::abs(step) - 1, std::abs(step));
  if (!starts_at_front) return take(x, steps_through(x, axis, first, step, count), axis);

  Counts extents = x.extents;
  extents[axis] = count;
  return slice(x.padded(), static_cast<std::int64_t>(axis), first.constant(),
               first.constant() + count.most() * step, step)
      .with_extents(extents);
}

/// Along an axis where a part before the last is open.
Term close_gaps(const Term& joined, std::size_t axis, const Counts& lengths, const Count& total) {
  Builder& b = *joined.builder;
  const Term places = b.once("concat", lengths, [&] {
    Terms flags;
    for (const Count& length : lengths)
      flags.push_back(real_elements(b, {length}, false)
                          .value_or(broadcast(b.integer(1, DType::boolean), {length.most()})));
    return positions_of(concat(flags, 0), total);
  });
  return take(joined, places, axis);
}

class Mover {
 public:
  using Result = std::optional<Term>;

  explicit Mover(const Terms& inputs) : in_(inputs), x_(inputs.front()), b_(*x_.builder) {}

  Result operator()(const auto& /*op*/) const { return std::nullopt; }

  Result operator()(const Identity& /*op*/) const { return x_; }

  Result operator()(const Transpose& op) const {
    return b_.emit(op, in_).with_extents(permuted(x_.extents, permutation_of(op, x_.rank())));
  }

  Result operator()(const Flatten& op) const {
    const auto split = op.axis == std::ssize(x_.extents)
                           ? x_.extents.end()
                           : x_.extents.begin() + (&x_.extent(op.axis) - x_.extents.data());
    return reshape(
        x_, {volume(b_, {x_.extents.begin(), split}), volume(b_, {split, x_.extents.end()})});
  }

  Result operator()(const Unsqueeze& /*op*/) const {
    const Integers axes = fixed_integers(in_[1]);
    Counts extents;
    auto own = x_.extents.begin();
    for (const bool is_new : marked_axes(axes, x_.rank() + axes.size()))
      extents.push_back(is_new ? 1 : *own++);
    return reshape(x_, extents);
  }

  Result operator()(const Squeeze& /*op*/) const {
    const Integers axes = optional_integers(1);
    const std::vector<bool> marked = marked_axes(axes, x_.rank());
    Counts extents = x_.extents;
    Counts kept;
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      Count& extent = extents[axis];
      if (marked[axis]) {
        extent =
            agreed(b_, extent, 1, formatted("axis {} of {} is not of length 1", axis, x_.shown()));
      } else if (!axes.empty() || extent != 1) {
        if (axes.empty() && !extent.is_fixed())
          checked(
              b_, is_equal(b_, extent, 1), 0, 0,
              formatted("axis {} of {} has length 1 in this run, which would change the rank of "
                        "the result\n  help: give the Squeeze its axes",
                        axis, x_.shown()));
        kept.push_back(extent);
      }
    }
    return reshape(fitted(x_, extents), kept);
  }

  Result operator()(const Reshape& op) const {
    Counts extents = numbers_of(in_[1]);
    const auto rest = std::ranges::find(extents, -1);
    for (std::size_t axis = 0; axis < extents.size(); ++axis) {
      Count& extent = extents[axis];
      if (extent == 0 && !op.allow_zero && axis < x_.rank()) extent = x_.extents[axis];
      extent = extents.begin() + std::int64_t(axis) == rest ? 1 : new_extent(extent);
    }
    const Count elements = volume(b_, x_.extents);
    if (rest != extents.end()) *rest = quotient(b_, elements, volume(b_, extents));
    agreed(b_, elements, volume(b_, extents),
           formatted("the elements of {} do not fit its new shape", x_.shown()));
    return reshape(x_, extents);
  }

  Result operator()(const Concat& op) const {
    const std::size_t axis = resolve_axis(op.axis, x_.rank());
    Counts extents = x_.extents;
    Counts lengths;
    Count total;
    for (const Term& part : in_) {
      require_rank(part, x_.rank());
      total = total + lengths.emplace_back(part.extents[axis]);
      for (std::size_t i = 0; i < extents.size(); ++i)
        if (i != axis)
          extents[i] = agreed(b_, extents[i], part.extents[i],
                              formatted("{} does not fit {}", part.shown(), x_.shown()));
    }
    Terms parts;
    for (const Term& part : in_) {
      extents[axis] = part.extents[axis];
      parts.push_back(fitted(part, extents));
    }
    const Term joined = b_.emit(op, parts);
    const bool has_gaps = !are_fixed({lengths.begin(), lengths.end() - 1});
    extents[axis] = has_gaps ? joined.extents[axis] : total;
    return has_gaps ? close_gaps(joined.with_extents(extents), axis, lengths, total)
                    : joined.with_extents(extents);
  }

  Result operator()(const Slice& /*op*/) const {
    const Counts starts = numbers_of(in_[1]);
    const Counts ends = numbers_of(in_[2]);
    const Integers axes = axes_or_first(3, starts.size());
    Integers steps = optional_integers(4);
    if (steps.empty()) steps.assign(starts.size(), 1);
    if (ends.size() != starts.size() || axes.size() != starts.size() ||
        steps.size() != starts.size())
      fail("its starts, ends, axes and steps differ in length");
    Term result = x_;
    for (std::size_t i = 0; i < axes.size(); ++i)
      result = slice_axis(result, resolve_axis(axes[i], x_.rank()), starts[i], ends[i], steps[i]);
    return result;
  }

  Result operator()(const Split& op) const {
    const Count& extent = x_.extent(op.axis);
    Counts lengths = in_.size() > 1 ? numbers_of(in_[1]) : Counts{};
    if (lengths.empty()) {
      lengths.assign(op.parts, quotient(b_, extent + op.parts - 1, op.parts));
      lengths.back() = extent - lengths.front() * (op.parts - 1);
    }
    if (std::ssize(lengths) != op.parts)
      fail("it has {} lengths; expected {}", lengths.size(), op.parts);
    Counts starts{0};
    for (const Count& length : lengths) starts.push_back(starts.back() + length);
    agreed(b_, starts.back(), extent,
           formatted("its lengths do not add up to that of {}", x_.shown()));

    const std::size_t axis = resolve_axis(op.axis, x_.rank());
    const Count length =
        checked(b_, lengths[op.part], 0, extent.most(), "a length is out of range");
    const Count& start = starts[op.part];
    if (!start.is_fixed()) return take(x_, steps_through(x_, axis, start, 1, length), axis);
    Counts extents = x_.extents;
    extents[axis] = length;
    return fitted(slice(x_.padded(), op.axis, start.constant(), INT64_MAX), extents);
  }

  Result operator()(const Gather& op) const {
    return take(x_, indices_to_gather(in_[1], x_.extent(op.axis)),
                resolve_axis(op.axis, x_.rank()));
  }

  Result operator()(const Expand& op) const {
    Counts wanted = numbers_of(in_[1]);
    wanted.insert(wanted.begin(), std::max(wanted.size(), x_.rank()) - wanted.size(), 1);
    Counts own = x_.extents;
    auto target = wanted.end() - std::ssize(own);
    for (Count& extent : wanted) extent = new_extent(extent);
    for (Count& extent : own) {
      if (extent != 1 && *target != 1)
        extent = agreed(b_, extent, *target,
                        formatted("{} does not broadcast to its new shape", x_.shown()));
      if (extent != 1) *target = extent;
      ++target;
    }
    return b_.emit(op, {fitted(x_, own), b_.integers(capacity_of(wanted))}).with_extents(wanted);
  }

  Result operator()(const Tile& /*op*/) const {
    const Counts repeats = numbers_of(in_[1]);
    require_rank(x_, repeats.size());
    Term result = x_;
    for (std::size_t axis = 0; axis < repeats.size(); ++axis) {
      if (repeats[axis] == 1) continue;
      const Count& own = x_.extents[axis];
      const Count extent = product(b_, own, new_extent(repeats[axis]));
      const Term places = b_.emit(Combine{Combine::Kind::mod},
                                  {b_.iota(extent.most()), scalar_of(b_, maximum(b_, own, 1))});
      result = take(result, places.with_extents({extent}), axis);
    }
    return result;
  }

  Result operator()(const Pad& op) const {
    const Counts pads = numbers_of(in_[1]);
    const Integers axes = axes_or_first(3, x_.rank());
    if (pads.size() != 2 * axes.size())
      fail("it has {} pads; expected {}", pads.size(), 2 * axes.size());
    const Term value = in_.size() > 2 && in_[2].extents != Counts{0} ? reshape(in_[2], {})
                                                                     : b_.number(0, x_.type());
    Term result = x_;
    for (std::size_t i = 0; i < axes.size(); ++i)
      result = pad_axis(op, result, resolve_axis(axes[i], x_.rank()), pads[i],
                        pads[i + axes.size()], value);
    return result;
  }

  Result operator()(const Range& /*op*/) const {
    const std::int64_t step = fixed_integer(in_[2]);
    if (step == 0 || step == INT64_MIN) fail("its step is {}", step);
    const Count first = number_of(x_);
    const Count span = maximum(b_, (number_of(in_[1]) - first) * (step > 0 ? 1 : -1), 0);
    const Count count = new_extent(quotient(b_, span + (std::abs(step) - 1), std::abs(step)));
    const Term numbers = b_.iota(count.most()) * b_.integer(step) + scalar_of(b_, first);
    return cast(numbers, x_.type()).with_extents({count});
  }

 private:
  Integers optional_integers(std::size_t number) const {
    return number < in_.size() ? fixed_integers(in_[number]) : Integers{};
  }

  Integers axes_or_first(std::size_t number, std::size_t count) const {
    Integers axes = optional_integers(number);
    if (axes.empty()) axes = transpose_by(identity(count)).permutation;
    marked_axes(axes, x_.rank());  // Refuses repeats.
    return axes;
  }

  /// One that comes from other extents is bounded already.
  Count new_extent(const Count& count) const {
    const bool is_bounded = count.least() >= 0 && count.most() <= limits::kTableEntries;
    return is_bounded ? count : as_extent(b_, count);
  }

  Term pad_axis(const Pad& op, const Term& x, std::size_t axis, const Count& before,
                const Count& after, const Term& value) const {
    if (before == 0 && after == 0) return x;
    const Count own = x.extents[axis];
    Counts extents = x.extents;
    extents[axis] = new_extent(before + own + after);
    if (are_fixed({before, own, after}) && !value.is_run_time())
      return b_
          .emit(op, {x, b_.integers({before.constant(), after.constant()}), value,
                     b_.integers({static_cast<std::int64_t>(axis)})})
          .with_extents(extents);
    if (op.mode != Pad::Mode::constant)
      fail("it pads an axis of {} whose length or pads depend on data; expected the mode constant",
           x.shown());

    const Term source = b_.iota(extents[axis].most()) - scalar_of(b_, before);
    const Term is_inside = both(greater(source, -1), less(source, scalar_of(b_, own)));
    const Term moved = before == 0
                           ? with_capacity(x, axis, extents[axis].most())
                           : take(x, steps_through(x, axis, before * -1, 1, extents[axis]), axis);
    return b_.emit(Where{}, {along_axis(is_inside, axis, x.rank()), moved, value})
        .with_extents(extents);
  }

  const Terms& in_;
  const Term& x_;
  Builder& b_;
};

}  // namespace

std::optional<Term> apply_movement(const Op& op, const Terms& inputs) {
  return std::visit(Mover(inputs), op);
}

}  // namespace qfuse::expand
