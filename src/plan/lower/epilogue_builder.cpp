#include "plan/lower/epilogue_builder.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "core/elements.h"
#include "core/float8.h"
#include "core/overloaded.h"

namespace qfuse::plan {
namespace {

using Spread = Formula::Spread;

template <class Number>
bool all_equal(const std::vector<Number>& values, Number wanted) {
  return std::ranges::all_of(values, [&](Number value) { return value == wanted; });
}

template <class Operation>
Channelwise combine(Channelwise a, const Channelwise& b, Operation operation) {
  if (a.size() == 1) a.resize(b.size(), double{a.front()});
  // The shorter repeats.
  for (std::size_t i = 0; a.size() < b.size(); ++i) a.push_back(a[i]);
  if (b.size() == 1) {
    const double only = b.front();
    for (double& number : a) number = operation(number, only);
  } else {
    for (std::size_t i = 0, j = 0; i < a.size(); ++i, j = j + 1 < b.size() ? j + 1 : 0)
      a[i] = operation(a[i], b[j]);
  }
  return a;
}

/// A single value where all are the same, so that kernels need not load one per channel.
std::vector<float> narrowed(const Channelwise& values) {
  if (all_equal(values, values.front())) return {static_cast<float>(values.front())};
  return {values.begin(), values.end()};
}

template <class Number>
Channelwise widened(const std::vector<Number>& values) {
  return {values.begin(), values.end()};
}

Formula exactly(Register x, Spread spread = Spread::unknown) {
  return {.terms = {{x, spread}}, .literal = x};
}

Formula exact_if(bool is_exact, Register x) {
  return is_exact ? exactly(x) : Formula{.terms = {{x}}};
}

bool holds_codes(const Formula::Term& term) { return term.spread == Spread::codes; }

/// Whether its reciprocal passes through a Relu and stays far from the ends of FP32's range.
bool has_tame_reciprocal(float scale) { return scale > 0 && is_tame(scale); }

/// Codes times a simple fraction, such as 1/2, fall on ties all the time. The graph's own rounding
/// errors then decide a large share of the results, so only its own operations reproduce them.
bool may_often_tie(const Formula::Term& term) {
  if (!holds_codes(term)) return term.spread == Spread::unknown;
  constexpr int kLargestMultiple = 128;
  for (const double scale : term.scale)
    for (int multiple = 1; multiple <= kLargestMultiple; ++multiple) {
      const double product = std::abs(scale) * multiple;
      if (std::abs(product - std::floor(product) - 0.5) < 3e-7 * product) return true;
    }
  return false;
}

bool may_often_tie(const Formula& x) {
  const auto* leaking = std::get_if<Formula::Leaking>(&x.bend);
  return std::ranges::any_of(x.terms, [&](Formula::Term term) {
    if (may_often_tie(term)) return true;
    if (leaking) term.scale = combine(term.scale, leaking->slope, std::multiplies{});
    return leaking && may_often_tie(term);
  });
}

/// Rewrites `bend` for scale * bend(sum), and returns what the sum must then be multiplied by.
/// Nothing, and no change, if the scale cannot pass.
std::optional<Channelwise> pass_scale(Formula::Bend& bend, const Channelwise& scale) {
  using Passed = std::optional<Channelwise>;
  const double first = scale.front();
  const bool uniform = all_equal(scale, first) && is_tame(first);
  const bool positive = std::ranges::all_of(scale, [](double s) { return s > 0; });
  const bool tame = std::ranges::all_of(scale, is_tame);
  if (const auto* clamped = std::get_if<Formula::Clamped>(&bend);
      clamped && !uniform && positive && tame && clamped->lowest == 0 && is_tame(clamped->highest))
    bend = Formula::Capped{{clamped->highest}};
  const Overloaded pass{
      [&](Formula::Clamped& clamped) -> Passed {
        const auto stays = [](double bound) { return bound == 0 || std::isinf(bound); };
        if (!positive || !(uniform || (stays(clamped.lowest) && stays(clamped.highest))))
          return std::nullopt;
        clamped = {clamped.lowest * first, clamped.highest * first};
        return scale;
      },
      [&](Formula::Capped& capped) -> Passed {
        const Channelwise highest = combine(capped.highest, scale, std::multiplies{});
        if (!positive || !std::ranges::all_of(highest, is_tame)) return std::nullopt;
        capped.highest = highest;
        return scale;
      },
      [&](Formula::Leaking&) { return positive ? Passed(scale) : std::nullopt; },
      [&](Formula::HardGated& gated) -> Passed {
        if (!tame) return std::nullopt;
        gated.slope = combine(gated.slope, scale, std::divides{});
        return scale;
      },
      [&](Formula::Curved& curved) -> Passed {
        // A swish has no product that could take a gain, so an Affine may as well add to it too.
        const bool costs_a_step = curved.function == Curve::Function::swish && first != 1;
        if (!uniform || costs_a_step || !is_tame(curved.gain * first)) return std::nullopt;
        curved.gain *= first;
        return Channelwise{1};
      },
      [&](Formula::Multiplied&) { return Passed(scale); },
      [&](Formula::Straight&) { return Passed(scale); }};
  return std::visit(pass, bend);
}

/// Drops the bounds of a clamp that rounding to these codes enforces anyway.
void leave_to_saturation(Formula& x, const graph::Quantization& parameters) {
  if (is_float8(parameters.code_type)) return;
  const auto [lowest, highest] = code_range(parameters.code_type);
  const auto [least_zero, most_zero] = std::ranges::minmax(parameters.zero_points);
  if (const auto* capped = std::get_if<Formula::Capped>(&x.bend);
      capped && std::rint(std::ranges::min(capped->highest)) + least_zero >= highest)
    x.bend = Formula::Clamped{0, HUGE_VAL};
  auto* clamped = std::get_if<Formula::Clamped>(&x.bend);
  if (!clamped) return;
  if (std::rint(clamped->lowest) + most_zero <= lowest) clamped->lowest = -HUGE_VAL;
  if (std::rint(clamped->highest) + least_zero >= highest) clamped->highest = HUGE_VAL;
}

}  // namespace

Formula EpilogueBuilder::source() const {
  return source_is_exact_ ? exactly(0) : Formula{.terms = {{0}}};
}

Formula EpilogueBuilder::load(std::int32_t operand, DType type) {
  return exactly(epilogue_.add(Load{operand}),
                 is_integer_code(type) ? Spread::codes : Spread::unknown);
}

Formula EpilogueBuilder::affine(Formula x, const Channelwise& scale, const Channelwise& bias) {
  const bool only_adds = all_equal(scale, 1.0);
  const bool only_multiplies = all_equal(bias, 0.0);
  const std::optional<Channelwise> passed =
      only_multiplies && x.is_bent() ? pass_scale(x.bend, scale) : std::nullopt;
  if (x.is_bent() && !passed) evaluate(x);

  const Channelwise& factor = passed ? *passed : scale;
  if (!only_adds) {
    for (Formula::Term& term : x.terms)
      term.scale = combine(std::move(term.scale), factor, std::multiplies{});
    x.bias = combine(std::move(x.bias), factor, std::multiplies{});
  }
  x.bias = combine(std::move(x.bias), bias, std::plus{});

  // One fma is the graph's own operation only if that is a lone sum or a lone product.
  if (!only_adds && !only_multiplies) x.literal.reset();
  if (x.literal && only_adds != only_multiplies)
    x.literal = epilogue_.add(Affine{*x.literal, narrowed(scale), narrowed(bias)});
  return x;
}

Formula EpilogueBuilder::add(Formula a, Formula b) {
  // Wherever an activation gives zero, the sum is just the other side's codes.
  const bool is_activation = a.is_bent() || argument_of_curve(a);
  if (is_activation && !a.literal && std::ranges::all_of(b.terms, holds_codes))
    a = exactly(emit(a), Spread::smooth);
  if (a.is_bent()) evaluate(a);
  if (b.is_bent()) evaluate(b);
  Formula sum{std::move(a.terms), combine(a.bias, b.bias, std::plus{})};
  sum.terms.insert(sum.terms.end(), b.terms.begin(), b.terms.end());
  if (a.literal && b.literal) sum.literal = epilogue_.add(ScaledSum{*b.literal, 1, *a.literal});
  return sum;
}

Formula EpilogueBuilder::multiply(Formula a, Formula b) {
  if (b.is_bent() || b.terms.size() > 1 || !all_equal(b.bias, 0.0)) evaluate(b);
  const Formula::Term& factor = b.terms.front();
  return affine(bent(std::move(a), Formula::Multiplied{factor.x}), factor.scale, {0});
}

Formula EpilogueBuilder::divide(const Formula& a, const Formula& b) {
  const Register dividend = emit(a);
  return exact_if(a.literal && b.literal, epilogue_.add(Quotient{dividend, emit(b)}));
}

Formula EpilogueBuilder::divide(Formula x, const Channelwise& divisor) {
  const std::optional<Register> literal = x.literal;
  x = affine(std::move(x), combine({1}, divisor, std::divides{}), {0});
  if (literal) x.literal = epilogue_.add(Divide{*literal, narrowed(divisor)});
  return x;
}

Formula EpilogueBuilder::clamp(Formula x, double lowest, double highest) {
  lowest = std::min(lowest, highest);
  std::optional<Register> literal = x.literal;
  if (literal) literal = emit_clamp(*literal, lowest, highest);
  if (auto* earlier = std::get_if<Formula::Clamped>(&x.bend))
    *earlier = {std::clamp(earlier->lowest, lowest, highest),
                std::clamp(earlier->highest, lowest, highest)};
  else
    x = bent(std::move(x), Formula::Clamped{lowest, highest});
  x.literal = literal;
  return x;
}

Formula EpilogueBuilder::leak(Formula x, const Channelwise& slope) {
  const std::optional<Register> literal = x.literal;
  x = bent(std::move(x), Formula::Leaking{slope});
  if (literal) x.literal = emit_bend(*literal, x.bend);
  return x;
}

Formula EpilogueBuilder::hard_swish(Formula x) {
  return bent(std::move(x), Formula::HardGated{{1.0 / 6}});
}

Formula EpilogueBuilder::curve(Formula x, Curve::Function function) {
  return bent(std::move(x), Formula::Curved{function});
}

Formula EpilogueBuilder::power(Formula x, double exponent) {
  if (exponent == 1) return x;
  const Register base = evaluate(x);
  if (exponent == 2) return multiply(x, x);
  if (exponent == 3) return multiply(multiply(x, x), x);
  return {.terms = {{epilogue_.add(Power{base, static_cast<float>(exponent)})}}};
}

Formula EpilogueBuilder::constant(const Channelwise& value) {
  return exactly(epilogue_.add(Constant{narrowed(value)}));
}

Formula EpilogueBuilder::unary(const Formula& x, Unary::Function function) {
  const Unary step{emit(x), function};
  return exact_if(step.gives_integers() || (x.literal && !step.is_approximate()),
                  epilogue_.add(step));
}

Formula EpilogueBuilder::binary(const Formula& x, const Formula& y, Binary::Function function) {
  const Binary step{emit(x), emit(y), function};
  // Wherever a minimum or maximum picks the exact side, it is exact.
  const bool is_exact = (x.literal || y.literal) && function != Binary::Function::power;
  return exact_if(step.compares() || is_exact, epilogue_.add(step));
}

Formula EpilogueBuilder::select(const Formula& condition, const Formula& x, const Formula& y) {
  return exact_if(x.literal || y.literal, epilogue_.add(Select{emit(condition), emit(x), emit(y)}));
}

Formula EpilogueBuilder::to_integer(const Formula& x, DType type) {
  const Formula whole = unary(x, Unary::Function::truncate);
  if (!is_integer_code(type)) return whole;
  constexpr float kCodes = 256;
  const auto lowest = static_cast<float>(code_range(type).lowest);
  const Register turns = epilogue_.add(Affine{emit(whole), {1 / kCodes}, {-lowest / kCodes}});
  const Register full_turns = epilogue_.add(Unary{turns, Unary::Function::floor});
  const Register wrapped = epilogue_.add(ScaledSum{full_turns, -kCodes, emit(whole)});
  return exactly(epilogue_.add(Round{wrapped, type}), Spread::codes);
}

Formula EpilogueBuilder::round_to_half(const Formula& x, DType type) {
  return exactly(epilogue_.add(Round{emit(x), type}));
}

Formula EpilogueBuilder::quantize(const Formula& x, const graph::Quantization& parameters) {
  // An odd zero point reverses ties unless it comes last, but a curve of a sum has hardly any.
  if (const std::optional<Register> argument = argument_of_curve(x);
      argument && follows_sum(*argument) && is_integer_code(parameters.code_type) &&
      !is_half(parameters.precision) &&
      std::ranges::all_of(parameters.scales, has_tame_reciprocal)) {
    const Formula quotient = divide(x, widened(parameters.scales));
    const Formula shifted = affine(quotient, {1}, widened(parameters.zero_points));
    return exactly(epilogue_.add(Round{emit(shifted), parameters.code_type}), Spread::codes);
  }

  Register quotient = emit_quotient(x, parameters);
  if (is_float8(parameters.code_type)) return exactly(emit_float8(quotient, parameters));
  const std::vector<std::int32_t>& zero_points = parameters.zero_points;
  if (all_equal(zero_points, zero_points.front()))
    return exactly(epilogue_.add(Round{quotient, parameters.code_type, zero_points.front()}),
                   Spread::codes);

  // Round has one zero point. Adding 1.5 * 2^23 rounds to an integer, to which each channel can
  // then add its own; Round is left to saturate.
  constexpr double kIntegersOnly = 0x1.8p23;
  quotient = epilogue_.add(Affine{quotient, {1}, narrowed({kIntegersOnly})});
  const Channelwise shift = combine(widened(zero_points), {kIntegersOnly}, std::minus{});
  quotient = epilogue_.add(Affine{quotient, {1}, narrowed(shift)});
  return exactly(epilogue_.add(Round{quotient, parameters.code_type}), Spread::codes);
}

Formula EpilogueBuilder::dequantize(const Formula& codes, const graph::Quantization& parameters) {
  const Channelwise shift = combine({0}, widened(parameters.zero_points), std::minus{});
  return affine(affine(codes, {1}, shift), widened(parameters.scales), {0});
}

Formula EpilogueBuilder::share(const Formula& x) {
  Formula shared = x;
  if (x.is_bent() || x.terms.size() > 1) evaluate(shared);
  return shared;
}

Register EpilogueBuilder::evaluate(Formula& x) {
  const Register result = emit(x);
  if (result == x.terms.front().x && !x.is_bent()) return result;
  x = exact_if(x.literal.has_value(), result);
  return result;
}

Formula EpilogueBuilder::bent(Formula x, Formula::Bend bend) {
  if (x.is_bent()) evaluate(x);
  x.bend = std::move(bend);
  x.literal.reset();
  return x;
}

std::optional<Register> EpilogueBuilder::argument_of_curve(const Formula& x) const {
  if (std::holds_alternative<Formula::Curved>(x.bend)) return x.terms.front().x;
  if (x.is_bent() || x.literal) return std::nullopt;
  for (const Formula::Term& term : x.terms)
    if (const auto* curve = std::get_if<Curve>(&epilogue_.steps[term.x])) return curve->x;
  return std::nullopt;
}

bool EpilogueBuilder::follows_sum(Register x) const {
  std::vector<bool> follows{!source_is_exact_};
  for (const Step& step : std::span(epilogue_.steps).subspan(1, x)) {
    bool any = false;
    for_each_argument(step, [&](Register argument) { any = any || follows[argument]; });
    follows.push_back(any && !std::holds_alternative<Round>(step));
  }
  return follows.back();
}

Register EpilogueBuilder::emit(const Formula& x) { return x.literal ? *x.literal : emit_folded(x); }

Register EpilogueBuilder::emit_folded(const Formula& x) {
  const Formula::Term& first = x.terms.front();
  Register sum = first.x;
  if (!all_equal(first.scale, 1.0) || !all_equal(x.bias, 0.0))
    sum = epilogue_.add(Affine{sum, narrowed(first.scale), narrowed(x.bias)});

  for (const Formula::Term& term : std::span(x.terms).subspan(1)) {
    const std::vector<float> scale = narrowed(term.scale);
    sum = scale.size() == 1
              ? epilogue_.add(ScaledSum{term.x, scale.front(), sum})
              : epilogue_.add(ScaledSum{epilogue_.add(Affine{term.x, scale, {0}}), 1, sum});
  }
  return emit_bend(sum, x.bend);
}

Register EpilogueBuilder::emit_bend(Register sum, const Formula::Bend& bend) {
  const Overloaded steps{
      [&](const Formula::Straight&) { return sum; },
      [&](const Formula::Clamped& clamped) {
        // The GPU merges a last relu into its conversion to codes.
        if (clamped.lowest == 0 && clamped.highest != 1)
          return emit_clamp(emit_clamp(sum, -HUGE_VAL, clamped.highest), 0, HUGE_VAL);
        return emit_clamp(sum, clamped.lowest, clamped.highest);
      },
      [&](const Formula::Capped& capped) {
        const Channelwise inverse = combine({1}, capped.highest, std::divides{});
        const Register share = emit_clamp(epilogue_.add(Affine{sum, narrowed(inverse), {0}}), 0, 1);
        return epilogue_.add(Affine{share, narrowed(capped.highest), {0}});
      },
      [&](const Formula::Leaking& leaking) {
        return epilogue_.add(Leak{sum, narrowed(leaking.slope)});
      },
      [&](const Formula::HardGated& gated) {
        const Register line = epilogue_.add(Affine{sum, narrowed(gated.slope), {0.5F}});
        return epilogue_.add(Multiply{sum, emit_clamp(line, 0, 1)});
      },
      [&](const Formula::Multiplied& product) {
        return epilogue_.add(Multiply{sum, product.factor});
      },
      [&](const Formula::Curved& curved) {
        return epilogue_.add(Curve{sum, curved.function, static_cast<float>(curved.gain)});
      }};
  return std::visit(steps, bend);
}

Register EpilogueBuilder::emit_clamp(Register x, double lowest, double highest) {
  // Adding zero turns -0 into 0.
  const Clamp step{x, static_cast<float>(lowest) + 0.0F, static_cast<float>(highest) + 0.0F};
  if (step.lowest == -HUGE_VALF && step.highest == HUGE_VALF) return x;
  if (step.lowest == 0 && step.highest == HUGE_VALF)
    return epilogue_.add(Activate{x, Activation::relu});
  if (step.lowest == 0 && step.highest == 1)
    return epilogue_.add(Activate{x, Activation::saturate});
  return epilogue_.add(step);
}

Register EpilogueBuilder::emit_quotient(const Formula& x, const graph::Quantization& parameters) {
  const std::vector<float>& scales = parameters.scales;
  const Channelwise divisor = widened(scales);
  if (const DType type = parameters.precision; is_half(type)) {
    const Register dividend = epilogue_.add(Round{emit(x), type});
    return epilogue_.add(Round{epilogue_.add(Divide{dividend, narrowed(divisor)}), type});
  }
  if (!(x.literal && source_is_exact_) && std::ranges::all_of(scales, has_tame_reciprocal)) {
    Formula scaled = affine(x, combine({1}, divisor, std::divides{}), {0});
    leave_to_saturation(scaled, parameters);
    if (!x.literal || !may_often_tie(scaled)) return emit_folded(scaled);
  }
  return epilogue_.add(Divide{emit(x), narrowed(divisor)});
}

Register EpilogueBuilder::emit_float8(Register quotient, const graph::Quantization& parameters) {
  const DType type = parameters.code_type;
  const Register rounded = epilogue_.add(Round{quotient, type});
  if (parameters.saturates) return rounded;
  const Register magnitude = epilogue_.add(Unary{quotient, Unary::Function::magnitude});
  const Register overflow = epilogue_.add(Constant{{float8_overflow(type)}});
  const Register fits = epilogue_.add(Binary{magnitude, overflow, Binary::Function::less});
  const Register beyond = type == DType::f8e5m2
                              ? epilogue_.add(Affine{quotient, {HUGE_VALF}, {0}})
                              : epilogue_.add(Constant{{std::numeric_limits<float>::quiet_NaN()}});
  return epilogue_.add(Select{fits, rounded, beyond});
}

Epilogue EpilogueBuilder::finish(const std::vector<Register>& results) const {
  Epilogue kept;
  std::vector<std::optional<Register>> renumbered(epilogue_.steps.size());
  renumbered.front() = 0;
  const std::function<Register(Register)> keep = [&](Register old) {
    if (!renumbered[old]) {
      Step step = epilogue_.steps[old];
      for_each_argument(step, [&](Register& argument) { argument = keep(argument); });
      renumbered[old] = kept.add(std::move(step));
    }
    return *renumbered[old];
  };
  for (const Register result : results) kept.results.push_back(keep(result));
  return kept;
}

}  // namespace qfuse::plan
