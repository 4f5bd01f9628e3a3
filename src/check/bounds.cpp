#include "check/bounds.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "core/float8.h"
#include "core/format.h"
#include "core/overloaded.h"
#include "graph/infer.h"
#include "plan/ir/overlap.h"
#include "plan/ir/ranges.h"
#include "plan/ir/walk.h"

namespace qfuse::check {
namespace {

constexpr double kSubnormalHalfRounding = 0x1p-25;
// Relative L2 error of one layer.
constexpr double kFp32Tolerance = 1e-5;
constexpr double kHalfTolerance = 2e-3;
constexpr double kBfloat16Tolerance = 8 * kHalfTolerance;  // It has three bits fewer.
// As if every code ahead of a product had flipped, where a typical code is 32.
constexpr double kSpreadTolerance = 1.0 / 32;

// The share of elements that one rounding may flip. In low precision it is the chance that an error
// of kHalfTolerance takes a code of middling size, 64, across a tie.
constexpr double kFlipShare = 1e-3;
constexpr double kHalfFlipShare = kHalfTolerance * 64;
constexpr double kBfloat16FlipShare = 0.5;
// However many roundings there are. A share of 1 would miss a constant offset of one code.
constexpr double kLargestFlipShare = 0.6;

Precision coarsest_in(const plan::Stage& stage) {
  Precision coarsest = Precision::single;
  if (const auto* conv = std::get_if<plan::Convolution>(&stage.operation)) {
    const DType type = conv->operand_type;
    const bool is_reduced = is_float8(type) || (type == DType::f32 && conv->allow_tf32);
    coarsest = is_reduced ? Precision::half : precision_of(type);
  }
  for_each_view(stage, [&](const plan::View& view) {
    coarsest = std::max(coarsest, precision_of(view.type));
  });
  return coarsest;
}

std::pair<float, float> magnitude_range(const std::vector<float>& values) {
  const auto [least, most] = std::ranges::minmax(values, {}, [](float x) { return std::abs(x); });
  return {std::abs(least), std::abs(most)};
}

/// Zero if either is, even where the other is unbounded.
double times(double a, double b) { return a == 0 || b == 0 ? 0 : a * b; }

Bounds amplified(Bounds bounds, double gain) {
  if (bounds.roundings > 0) bounds.flip = times(bounds.flip, gain);
  return bounds;
}

/// Of a sum of both.
Bounds joined(const Bounds& a, const Bounds& b) {
  return {std::max(a.precision, b.precision), std::max(a.roundings, b.roundings), a.flip + b.flip};
}

/// Of a function with steps, which a small error in `x` can move by `flip`.
Bounds stepped(const Bounds& x, double flip) { return {x.precision, x.roundings + 1, flip}; }

bool gives_indices(const plan::Stage& stage) {
  const auto* reduction = std::get_if<plan::Reduction>(&stage.operation);
  const auto* ranking = std::get_if<plan::Ranking>(&stage.operation);
  return (reduction && reduction->gives_indices()) || (ranking && ranking->gives_indices) ||
         stage.as<plan::Suppress>();
}

/// The steepest slope of each function, rounded up.
double steepness(const plan::Curve& step) {
  using enum plan::Curve::Function;
  return std::abs(step.gain) * (step.function == logistic ? 0.174
                                : step.function == swish  ? 2.2
                                                          : 1.13);
}

std::int64_t most_flips(double elements, const Bounds& bounds) {
  if (bounds.precision == Precision::single)
    return bounds.roundings *
           std::max<std::int64_t>(1, static_cast<std::int64_t>(elements * kFlipShare));
  // These flips are chance events, so a small tensor needs room for three standard deviations.
  const double each = bounds.precision == Precision::half ? kHalfFlipShare : kBfloat16FlipShare;
  const double share = std::min(bounds.roundings * each, kLargestFlipShare);
  return static_cast<std::int64_t>(elements * share +
                                   3 * std::sqrt(elements * share * (1 - share)));
}

bool sums_floats(const plan::Stage& stage) {
  const auto* pool = std::get_if<plan::Pooling>(&stage.operation);
  return !std::holds_alternative<plan::Pointwise>(stage.operation) &&
         !is_integer_code(stage.input.type) && !(pool && pool->reads_sums);
}

bool quantizes(const plan::Step& step) {
  const auto* round = std::get_if<plan::Round>(&step);
  return round && is_quantized(round->type);
}

double tolerance_of(const Bounds& bounds) {
  if (bounds.spread) return kSpreadTolerance;
  if (bounds.precision == Precision::bfloat16) return kBfloat16Tolerance;
  return bounds.precision == Precision::half ? kHalfTolerance : kFp32Tolerance;
}

/// Bounds::flip holds the widest step of an 8-bit float. A stored code shows which step applies.
double flip_at(float magnitude, DType type, const Bounds& bounds) {
  if (!is_float8(type) || bounds.roundings == 0) return bounds.flip;
  return std::max(bounds.flip - float8_step(type, HUGE_VALF), 0.0) + float8_step(type, magnitude);
}

bool same_number(float a, float b) { return a == b || (std::isnan(a) && std::isnan(b)); }

double distance_between(std::int64_t a, std::int64_t b) {
  return static_cast<double>(static_cast<std::uint64_t>(std::max(a, b)) - std::min(a, b));
}

double root_mean_square(const std::vector<float>& values) {
  double sum = 0;
  for (const double value : values)
    if (std::isfinite(value)) sum += value * value;
  return std::sqrt(sum / static_cast<double>(values.size()));
}

}  // namespace

Precision precision_of(DType type) {
  if (type == DType::bf16) return Precision::bfloat16;
  return type == DType::f16 ? Precision::half : Precision::single;
}

std::vector<Bounds> output_bounds(const plan::Stage& stage, const Bounds& input,
                                  const std::vector<Bounds>& operands) {
  Bounds source = input;
  source.precision = std::max(input.precision, coarsest_in(stage));
  // Elements that the graph tells apart may be equal as halves.
  if (gives_indices(stage) && source.precision != Precision::single)
    source = stepped(source, HUGE_VAL);

  // They limit what a flip in one factor does to a product.
  const std::vector<plan::ValueRange> ranges = plan::ranges_of(stage.epilogue, {}, stage.operands);
  std::vector<Bounds> registers;
  const Overloaded bounds_of{
      [&](const plan::Source&) { return source; },
      [&](const plan::Load& load) { return operands[load.operand]; },
      [&](const plan::Affine& step) {
        return amplified(registers[step.x], magnitude_range(step.scale).second);
      },
      [&](const plan::Divide& step) {
        return amplified(registers[step.x], 1 / magnitude_range(step.divisor).first);
      },
      [&](const plan::ScaledSum& step) {
        return joined(amplified(registers[step.x], std::abs(step.scale)), registers[step.y]);
      },
      [&](const plan::Multiply& step) {
        return joined(amplified(registers[step.x], ranges[step.y].magnitude),
                      amplified(registers[step.y], ranges[step.x].magnitude));
      },
      [&](const plan::Quotient& step) {
        return amplified(joined(registers[step.x], registers[step.y]), HUGE_VAL);
      },
      [&](const plan::Power& step) { return amplified(registers[step.x], HUGE_VAL); },
      [&](const plan::Curve& step) { return amplified(registers[step.x], steepness(step)); },
      [&](const plan::Leak& step) {
        return amplified(registers[step.x], std::max(1.0F, magnitude_range(step.slope).second));
      },
      [&](const plan::Clamp& step) { return registers[step.x]; },
      [&](const plan::Activate& step) { return registers[step.x]; },
      [](const plan::Constant&) { return Bounds{}; },
      [&](const plan::Unary& step) {
        const Bounds& x = registers[step.x];
        if (step.function == plan::Unary::Function::sign) return stepped(x, 2);
        if (step.gives_integers()) return stepped(x, std::floor(x.flip) + 1);
        return step.function == plan::Unary::Function::magnitude ? x : amplified(x, HUGE_VAL);
      },
      [&](const plan::Binary& step) {
        using enum plan::Binary::Function;
        const Bounds both = joined(registers[step.x], registers[step.y]);
        if (step.compares()) return stepped(both, 1);
        if (step.function == remainder) return stepped(both, HUGE_VAL);
        return step.function == power ? amplified(both, HUGE_VAL) : both;
      },
      [&](const plan::Select& step) {
        return joined(amplified(registers[step.condition], HUGE_VAL),
                      joined(registers[step.x], registers[step.y]));
      },
      [&](const plan::Round& step) {
        const Bounds& x = registers[step.x];
        if (is_half(step.type))
          return Bounds{std::max(x.precision, precision_of(step.type)), x.roundings, x.flip};
        if (is_float8(step.type)) return stepped(x, x.flip + float8_step(step.type, HUGE_VALF));
        return stepped(x, std::floor(x.flip) + 1);
      }};
  for (const plan::Step& step : stage.epilogue.steps)
    registers.push_back(std::visit(bounds_of, step));

  std::vector<Bounds> outputs;
  for (const plan::Register result : stage.epilogue.results) outputs.push_back(registers[result]);
  outputs.resize(stage.outputs.size(), source);  // Those that skip the epilogue.
  return outputs;
}

std::vector<Bounds> bounds_against_stages(const plan::Layer& layer) {
  std::vector<Bounds> outputs;
  Bounds inner;
  // Sums of codes are exact, and epilogues are the same steps, so only sums of floats can differ.
  bool is_exact = true;
  bool spread = false;
  for (const plan::Stage& part : layer.stages) {
    is_exact = is_exact && !sums_floats(part);
    inner.precision = std::max(inner.precision, coarsest_in(part));
    const std::vector<Bounds> own =
        output_bounds(part, inner, std::vector(part.operands.size(), inner));
    for (std::size_t i = 0; i < own.size(); ++i) {
      if (!part.outputs[i].is_stored) continue;
      outputs.push_back(is_exact ? Bounds{} : own[i]);
      outputs.back().spread = spread;
    }
    spread = spread || (!is_exact && std::ranges::any_of(part.epilogue.steps, quantizes));
  }
  return outputs;
}

OutputCheck judge(const Tensor& actual, const Tensor& expected, const Bounds& bounds,
                  const std::vector<bool>& ties) {
  const std::vector<float> found = to_floats(actual);
  const std::vector<float> wanted = to_floats(expected);
  const bool codes = is_integer_code(actual.type()) || plan::is_long_integer(actual.type());
  const double tolerance = tolerance_of(bounds);
  const double typical = root_mean_square(wanted);
  // The steps of bfloat16 are as wide as those of the larger codes, so its errors can span several.
  const bool is_noisy = !codes || bounds.precision == Precision::bfloat16;
  // An 8-bit float's steps vanish near zero, but the error of a sum whose terms cancel does not. As
  // for other floats, what exceeds the step counts towards the relative error.
  const bool may_cancel = is_float8(actual.type()) && bounds.precision != Precision::single;
  const double typical_step =
      may_cancel ? float8_step(actual.type(), static_cast<float>(typical)) : 0;

  const bool is_long = plan::is_long_integer(actual.type()) && actual.type() == expected.type();
  const auto found_integers = is_long ? graph::integers_of(actual) : std::vector<std::int64_t>{};
  const auto wanted_integers = is_long ? graph::integers_of(expected) : std::vector<std::int64_t>{};

  OutputCheck result{.type = actual.type(), .elements = actual.size()};
  std::int64_t not_numbers = 0;
  std::int64_t beyond_a_flip = 0;
  double squared_error = 0;
  for (std::size_t i = 0; i < found.size(); ++i) {
    const double difference = is_long ? distance_between(found_integers[i], wanted_integers[i])
                                      : std::abs(double{found[i]} - wanted[i]);
    if (is_long ? difference == 0 : same_number(found[i], wanted[i])) continue;
    if (!std::isfinite(difference)) {
      ++not_numbers;
      continue;
    }
    result.largest_difference = std::max(result.largest_difference, difference);
    // No FP16 is nearer to a subnormal number. A reader that magnifies the error shows it.
    if (actual.type() == DType::f16 && difference <= kSubnormalHalfRounding) continue;
    const double noise =
        is_noisy ? 2 * tolerance * std::max<double>(typical, std::abs(wanted[i])) : 0;
    const double flip =
        flip_at(std::max(std::abs(found[i]), std::abs(wanted[i])), actual.type(), bounds);
    const double excess = std::max(difference - flip, 0.0);
    if (bounds.spread) {
      squared_error += excess * excess;
    } else if (!codes && (bounds.roundings == 0 || difference <= noise)) {
      squared_error += difference * difference;
    } else if (excess > std::max(noise, typical_step)) {
      ++beyond_a_flip;
    } else {
      ++(!ties.empty() && ties[i] ? result.ties : result.flipped);
      if (may_cancel) squared_error += excess * excess;
    }
  }
  const auto elements = static_cast<double>(result.elements);
  if (squared_error > 0) result.relative_error = std::sqrt(squared_error / elements) / typical;

  const std::int64_t allowed_flips = most_flips(elements, bounds);
  if (not_numbers > 0)
    result.fault = formatted("{} of {} elements are unwritten, or NaN or infinite on one side only",
                             not_numbers, result.elements);
  else if (beyond_a_flip > 0 && is_float8(actual.type()))
    result.fault = formatted("{} of {} elements are off by more than a step of {}, by up to {:.3g}",
                             beyond_a_flip, result.elements, to_string(actual.type()),
                             result.largest_difference);
  else if (beyond_a_flip > 0)
    result.fault =
        formatted("{} of {} elements are off by up to {:.3g}{}; the bound is {:.3g}", beyond_a_flip,
                  result.elements, result.largest_difference, codes ? " codes" : "", bounds.flip);
  else if (result.flipped > allowed_flips)
    result.fault = formatted("{} of {} elements are rounded to another code; the bound is {}",
                             result.flipped, result.elements, allowed_flips);
  else if (result.relative_error > tolerance)
    result.fault = formatted("the relative L2 error is {:.2e}; the bound is {:.1e}",
                             result.relative_error, tolerance);
  return result;
}

}  // namespace qfuse::check
