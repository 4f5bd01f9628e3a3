#include "expand/apply.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "core/error.h"
#include "expand/padding.h"
#include "expand/resize.h"
#include "expand/sizes.h"
#include "expand/terms.h"
#include "graph/infer.h"

namespace qfuse::expand {

using namespace graph;

namespace {

bool divides_integers(const Op& op, const Terms& inputs) {
  const auto* combine = std::get_if<Combine>(&op);
  const bool divides =
      is<Div>(op) ||
      (combine && (combine->kind == Combine::Kind::mod || combine->kind == Combine::Kind::fmod));
  return divides && !is_float(inputs[1].type()) && !inputs[1].known();
}

bool is_port_cast(const Op& op, const Term& x) {
  const auto* cast = std::get_if<Cast>(&op);
  return cast && x.is_run_time() && (cast->to == DType::f64 || x.type() == DType::f64);
}

Operands operands_for(const Terms& inputs) {
  std::vector<ValueId> values;
  for (const Term& input : inputs) values.push_back(input.id);
  return operands_of(inputs[0].builder->graph(), values);
}

/// No number of the type is lower, or higher.
Term extreme_number(Builder& b, DType type, bool is_lowest) {
  if (is_float(type)) return b.number(is_lowest ? -HUGE_VAL : HUGE_VAL, type);
  if (type == DType::i64) return b.integer(is_lowest ? INT64_MIN : INT64_MAX);
  if (type == DType::i32) return b.integer(is_lowest ? INT32_MIN : INT32_MAX, type);
  const CodeRange range = type == DType::boolean ? CodeRange{0, 1} : code_range(type);
  return b.integer(is_lowest ? range.lowest : range.highest, type);
}

/// The operators that compute, where an input is open.
class OpenRules {
 public:
  OpenRules(const Op& op, const Terms& inputs)
      : op_(op), in_(inputs), x_(inputs.front()), b_(*x_.builder) {}

  template <class Kind>
  Term operator()(const Kind& /*op*/) const {
    if constexpr (Binary<Kind> || OneOf<Kind, Combine, Where, Bitwise>) return on_all_sides();
    if constexpr (Unary<Kind> || OneOf<Kind, Math, Cast, Quantize, Dequantize, BatchNorm>)
      return b_.emit(op_, with_fixed_parameters()).with_extents(x_.extents);
    return on_each_sample(with_fixed_parameters());
  }

  Term operator()(const Reduce& op) const {
    using enum Reduce::Kind;
    Terms inputs = with_fixed_parameters();
    const std::vector<bool> axes = reduced_axes(op, operands_for(inputs));
    const bool takes_lowest = op.kind == max || op.kind == log_sum_exp;
    inputs[0] = fill_padding(x_, axes,
                             takes_lowest || op.kind == min
                                 ? extreme_number(b_, x_.type(), takes_lowest)
                                 : b_.number(op.kind == product ? 1 : 0, x_.type()));
    const Counts extents = without(axes, op.keep_dims);
    if (op.kind != mean) return b_.emit(op, inputs).with_extents(extents);

    Counts reduced;
    for (std::size_t axis = 0; axis < axes.size(); ++axis)
      if (axes[axis]) reduced.push_back(x_.extents[axis]);
    if (are_fixed(reduced)) return b_.emit(op, inputs).with_extents(extents);
    // Halves hold neither the sum nor the count.
    if (is_half(x_.type())) inputs[0] = cast(inputs[0], DType::f32);
    const Term total = b_.emit(Reduce{sum, op.keep_dims, op.no_axes_mean_none}, inputs);
    return cast(
        total.with_extents(extents) / cast(scalar_of(b_, volume(b_, reduced)), total.type()),
        x_.type());
  }

  Term operator()(const ArgExtreme& op) const {
    const std::vector<bool> axes = marked_axes({op.axis}, x_.rank());
    const Term worst = extreme_number(b_, x_.type(), op.kind == ArgExtreme::Kind::max);
    Term index = b_.emit(op, {fill_padding(x_, axes, worst)});
    // The padding only wins a tie with all the real elements.
    if (const Count& extent = x_.extent(op.axis); op.last_of_equals && !extent.is_fixed())
      index = combine(Combine::Kind::min, index, scalar_of(b_, extent - 1));
    return index.with_extents(without(axes, op.keep_dims));
  }

  Term operator()(const Softmax& op) const {
    const Term lowest = extreme_number(b_, x_.type(), true);
    return b_.emit(op, {fill_padding(x_, marked_axes({op.axis}, x_.rank()), lowest)})
        .with_extents(x_.extents);
  }

  Term operator()(const TopK& op) const {
    Counts extents = x_.extents;
    Count& count = extents[resolve_axis(op.axis, x_.rank())];
    count = checked(b_, number_of(in_[1]), 0, Count(count),
                    formatted("k is negative, or exceeds axis {} of {}", op.axis, x_.shown()));
    // A NaN ranks above all numbers, and of equals the earlier comes first.
    const Term last = is_float(x_.type()) && !op.largest
                          ? b_.number(NAN, x_.type())
                          : extreme_number(b_, x_.type(), op.largest);
    const Term ranked = fill_padding(x_, marked_axes({op.axis}, x_.rank()), last);
    return b_.emit(op, {ranked, b_.integers({count.most()})}).with_extents(extents);
  }

  Term operator()(const Normalize& op) const {
    if (op.kind != Normalize::Kind::layer) return on_each_sample(with_fixed_parameters());
    for (std::size_t axis = resolve_axis(op.axis, x_.rank()); axis < x_.rank(); ++axis)
      x_.length(static_cast<std::int64_t>(axis));
    return b_.emit(op, with_fixed_parameters()).with_extents(x_.extents);
  }

  Term operator()(const MatMul& /*op*/) const { return (*this)(MatrixProduct{}); }

  Term operator()(const MatrixProduct& /*op*/) const {
    const Term& y = in_[1];
    if (x_.rank() == 1) return squeeze(matmul(unsqueeze(x_, 0), y), y.rank() == 1 ? -1 : -2);
    if (y.rank() == 1) return squeeze(matmul(x_, unsqueeze(y, -1)), -1);
    const std::string problem = formatted("{} does not fit {}", x_.shown(), y.shown());
    Counts left = x_.extents;
    Counts right = y.extents;
    left.back() = right.end()[-2] = agreed(b_, x_.extent(-1), y.extent(-2), problem);
    Counts result = left.size() >= right.size() ? left : right;
    result.end()[-2] = left.end()[-2];
    result.back() = right.back();
    for (std::int64_t axis = -3; - axis <= std::min(std::ssize(left), std::ssize(right)); --axis) {
      Count& one = left.end()[axis];
      Count& other = right.end()[axis];
      if (one != 1 && other != 1) one = other = agreed(b_, one, other, problem);
      result.end()[axis] = one == 1 ? other : one;
    }
    const Term zero = b_.number(0, x_.type());
    const Terms sides{fill_padding(fitted(x_, left), marked_axes({-1}, left.size()), zero),
                      fill_padding(fitted(y, right), marked_axes({-2}, right.size()), zero)};
    return b_.emit(sides[1].is_run_time() ? Op(MatrixProduct{}) : MatMul{}, sides)
        .with_extents(result);
  }

  Term operator()(const Resize& op) const {
    if (in_.size() < 4 || in_[3].extents == Counts{0})
      return on_each_sample(with_fixed_parameters());
    Counts sizes = numbers_of(in_[3]);
    const bool keeps_samples = op.axes.empty() && sizes.front() == x_.extent(0);
    if (!keeps_samples || !are_fixed({sizes.begin() + 1, sizes.end()}) ||
        !are_fixed({x_.extents.begin() + 1, x_.extents.end()}))
      return resize_to(op, x_, sizes);
    Terms inputs = in_;
    inputs[3] = b_.integers(capacity_of(sizes));
    return on_each_sample(OpenRules(op_, inputs).with_fixed_parameters());
  }

 private:
  const Terms& with_fixed_parameters() const {
    for (const Term& parameter : std::span(in_).subspan(1))
      if (parameter.is_open() || parameter.is_run_time())
        fail("{} depends on data; expected a constant", parameter.shown());
    return in_;
  }

  Counts without(const std::vector<bool>& axes, bool keeps_ones) const {
    Counts extents;
    for (std::size_t axis = 0; axis < axes.size(); ++axis)
      if (keeps_ones || !axes[axis]) extents.push_back(axes[axis] ? 1 : x_.extents[axis]);
    return extents;
  }

  Term on_all_sides() const {
    Terms sides = in_;
    const Counts extents = fit_together(sides);
    if (divides_integers(op_, sides))
      if (const std::optional<Term> is_real = real_elements(b_, extents, true))
        sides[1] = b_.emit(Where{}, {*is_real, sides[1], b_.integer(1, sides[1].type())});
    return b_.emit(op_, sides).with_extents(extents);
  }

  /// The first axis alone may be open, and the padding is just more samples.
  Term on_each_sample(const Terms& inputs) const {
    for (std::int64_t axis = 1; axis < std::ssize(x_.extents); ++axis) x_.length(axis);
    const Term result = b_.emit(op_, inputs);
    if (mixes_samples(op_, operands_for(inputs)) || result.extent(0) != x_.extent(0).most())
      x_.length(0);
    Counts extents = result.extents;
    extents.front() = x_.extent(0);
    return result.with_extents(extents);
  }

  const Op& op_;
  const Terms& in_;
  const Term& x_;
  Builder& b_;
};

}  // namespace

bool is_plain(const Op& op, const Terms& inputs) {
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const bool is_computed = i >= signature(op).first_parameter && inputs[i].is_run_time();
    if (is_computed || inputs[i].is_open() || !inputs[i].numbers.empty()) return false;
  }
  const bool may_fault = divides_integers(op, inputs) || (is<Gather>(op) && !inputs[1].known());
  return !is_port_cast(op, inputs[0]) && !(may_fault && inputs[0].builder->guard);
}

Term apply_op(const Op& op, const Terms& inputs) {
  const Term& x = inputs.front();
  if (is_plain(op, inputs)) return x.builder->emit(op, inputs);
  if (is_port_cast(op, x)) {
    const DType type = std::get<Cast>(op).to;
    if (type == x.type()) return x;
    const Term floats =
        x.type() == DType::f64 ? x.builder->emit(CastPort{DType::f32}, {x}) : cast(x, DType::f32);
    if (type != DType::f64) return cast(floats.with_extents(x.extents), type);
    return x.builder->emit(CastPort{type}, {floats}).with_extents(x.extents);
  }
  for (const auto rule : {apply_to_numbers, apply_with_computed_parameters, apply_movement})
    if (std::optional<Term> result = rule(op, inputs)) return *std::move(result);
  return std::visit(OpenRules(op, inputs), op);
}

}  // namespace qfuse::expand
