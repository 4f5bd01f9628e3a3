#include "plan/ir/ranges.h"

#include <algorithm>
#include <limits>

#include "core/elements.h"
#include "core/float8.h"
#include "core/overloaded.h"

namespace qfuse::plan {
namespace {

constexpr double kWidestCode = 255;

ValueRange of_type(DType type) {
  constexpr double kLargestHalf = 65504;
  if (is_integer_code(type)) return {type == DType::u8 ? kWidestCode : 128, true};
  if (is_float8(type)) return {largest_float8(type)};
  return {type == DType::f16 ? kLargestHalf : HUGE_VAL};
}

ValueRange of_numbers(std::span<const float> numbers) {
  ValueRange range{0, true};
  for (const float number : numbers) {
    range.magnitude = std::max<double>(range.magnitude, std::abs(number));
    range.is_finite = range.is_finite && std::isfinite(number);
  }
  return range;
}

ValueRange within(double magnitude, bool from_finite) {
  return {magnitude, from_finite && magnitude < std::numeric_limits<float>::max() / 2};
}

ValueRange product_of(ValueRange a, ValueRange b) {
  const bool is_zero = a.magnitude == 0 || b.magnitude == 0;
  return within(is_zero ? 0 : a.magnitude * b.magnitude, a.is_finite && b.is_finite);
}

ValueRange sum_of(ValueRange a, ValueRange b) {
  return within(a.magnitude + b.magnitude, a.is_finite && b.is_finite);
}

ValueRange clamped(ValueRange x, double lowest, double highest) {
  // An infinity may become a bound, however large.
  const auto reach = [&](double bound) {
    return std::isinf(bound) ? x.magnitude : std::abs(bound);
  };
  return within(std::max(reach(lowest), reach(highest)), x.is_finite);
}

ValueRange of_rows(const Reduction& rows, const View& input) {
  if (rows.kind == Reduction::Kind::softmax) return {1};
  if (rows.kind != Reduction::Kind::standardize) return {};
  // No element lies further from the mean than this many deviations. Rounding gets as many again.
  double length = 1;
  for (Axis axis = 0; axis < kAxisCount; ++axis)
    if (rows.axes[axis]) length *= static_cast<double>(along(input.extent, axis));
  return {2 * std::sqrt(length)};
}

}  // namespace

ValueRange range_of(const Convolution& conv) {
  if (!is_integer_code(conv.operand_type)) return {};
  const std::int64_t terms = conv.weights.size() / conv.filters();
  return {kWidestCode * kWidestCode * static_cast<double>(terms), true};
}

ValueRange source_range(const Stage& stage) {
  const ValueRange input = of_type(stage.input.type);
  return std::visit(
      Overloaded{[](const Convolution& conv) { return range_of(conv); },
                 [&](const Pointwise&) { return input; }, [&](const Gather&) { return input; },
                 [&](const Pooling&) {
                   return input.is_finite ? ValueRange{kWidestCode, true} : input;
                 },
                 [&](const Reduction& rows) { return of_rows(rows, stage.input); },
                 [](const auto&) { return ValueRange{}; }},
      stage.operation);
}

std::vector<ValueRange> ranges_of(const Epilogue& epilogue, ValueRange source,
                                  std::span<const View> operands) {
  std::vector<ValueRange> of;
  const Overloaded next{
      [&](const Source&) { return source; },
      [&](const Load& load) { return of_type(operands[load.operand].type); },
      [&](const Constant& step) { return of_numbers(step.value); },
      [&](const Affine& step) {
        return sum_of(product_of(of[step.x], of_numbers(step.scale)), of_numbers(step.bias));
      },
      [&](const ScaledSum& step) {
        return sum_of(product_of(of[step.x], of_numbers({&step.scale, 1})), of[step.y]);
      },
      [&](const Multiply& step) { return product_of(of[step.x], of[step.y]); },
      [&](const Leak& step) {
        return product_of(of[step.x], sum_of({1, true}, of_numbers(step.slope)));
      },
      [&](const Activate& step) {
        return clamped(of[step.x], 0, step.function == Activation::saturate ? 1 : HUGE_VAL);
      },
      [&](const Clamp& step) { return clamped(of[step.x], step.lowest, step.highest); },
      [&](const Curve& step) {
        using enum Curve::Function;
        const bool is_bounded =
            step.function == logistic || step.function == tanh || step.function == erf;
        const double slope = step.function == swish ? 2 : 1;
        return within(std::abs(step.gain) * (is_bounded ? 1 : slope * of[step.x].magnitude + 1),
                      of[step.x].is_finite);
      },
      [&](const Round& step) {
        return is_half(step.type) ? ValueRange{1.01 * of[step.x].magnitude} : of_type(step.type);
      },
      [](const auto&) { return ValueRange{}; }};
  for (const Step& step : epilogue.steps) of.push_back(std::visit(next, step));
  return of;
}

}  // namespace qfuse::plan
