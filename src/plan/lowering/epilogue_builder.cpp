#include "plan/lowering/epilogue_builder.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <utility>

#include "core/elements.h"
#include "core/overloaded.h"

namespace qfuse::plan {
namespace {

using Spread = Formula::Spread;

template <class Number>
bool all_equal(const std::vector<Number>& values, Number wanted) {
  return std::ranges::all_of(values, [&](Number value) { return value == wanted; });
}

template <class Operation>
Channelwise combine(const Channelwise& a, const Channelwise& b, Operation operation) {
  Channelwise result(std::max(a.size(), b.size()));
  for (std::size_t i = 0; i < result.size(); ++i)
    result[i] = operation(a[i % a.size()], b[i % b.size()]);
  return result;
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

bool holds_codes(const Formula::Term& term) { return term.spread == Spread::codes; }

/// Whether its reciprocal passes through a Relu and stays far from the ends of FP32's range.
bool has_tame_reciprocal(float scale) { return scale > 1e-15F && scale < 1e15F; }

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

/// Calls `use` with each register that a step reads, the running value first.
template <class Use>
void for_each_argument(Step& step, Use use) {
  std::visit(Overloaded{[](Source&) {}, [](Load&) {},
                        [&](ScaledSum& sum) {
                          use(sum.y);
                          use(sum.x);
                        },
                        [&](auto& unary) { use(unary.x); }},
             step);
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
  const bool commutes_with_relu =
      all_equal(bias, 0.0) && std::ranges::all_of(scale, [](double s) { return s > 0; });
  if (x.rectified && !commutes_with_relu) evaluate(x);

  for (Formula::Term& term : x.terms) term.scale = combine(term.scale, scale, std::multiplies{});
  x.bias = combine(combine(x.bias, scale, std::multiplies{}), bias, std::plus{});

  // One fma is the graph's own operation only if that is a lone sum or a lone product.
  const bool only_adds = all_equal(scale, 1.0);
  const bool only_multiplies = all_equal(bias, 0.0);
  if (!only_adds && !only_multiplies) x.literal.reset();
  if (x.literal && only_adds != only_multiplies)
    x.literal = epilogue_.add(Affine{*x.literal, narrowed(scale), narrowed(bias)});
  return x;
}

Formula EpilogueBuilder::add(Formula a, Formula b) {
  // Wherever a Relu gives zero, the sum is just the other side's codes.
  if (a.rectified && !a.literal && std::ranges::all_of(b.terms, holds_codes))
    a = exactly(emit(a), Spread::smooth);
  if (a.rectified) evaluate(a);
  if (b.rectified) evaluate(b);
  Formula sum{std::move(a.terms), combine(a.bias, b.bias, std::plus{})};
  sum.terms.insert(sum.terms.end(), b.terms.begin(), b.terms.end());
  if (a.literal && b.literal) sum.literal = epilogue_.add(ScaledSum{*b.literal, 1, *a.literal});
  return sum;
}

Formula EpilogueBuilder::relu(Formula x) {
  x.rectified = true;
  if (x.literal) x.literal = epilogue_.add(Activate{*x.literal, Activation::relu});
  return x;
}

Formula EpilogueBuilder::round_to_half(const Formula& x) {
  return exactly(epilogue_.add(Round{emit(x), DType::f16}));
}

Formula EpilogueBuilder::quantize(const Formula& x, const graph::Quantization& parameters) {
  Register quotient = emit_quotient(x, parameters.scales);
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
  if (x.rectified || x.terms.size() > 1) evaluate(shared);
  return shared;
}

Register EpilogueBuilder::evaluate(Formula& x) {
  const Register result = emit(x);
  if (result == x.terms.front().x) return result;
  x = x.literal ? exactly(result) : Formula{.terms = {{result}}};
  return result;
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
  return x.rectified ? epilogue_.add(Activate{sum, Activation::relu}) : sum;
}

Register EpilogueBuilder::emit_quotient(const Formula& x, const std::vector<float>& scales) {
  const Channelwise divisor = widened(scales);
  if (!(x.literal && source_is_exact_) && std::ranges::all_of(scales, has_tame_reciprocal)) {
    const Formula scaled = affine(x, combine({1}, divisor, std::divides{}), {0});
    if (!x.literal || std::ranges::none_of(scaled.terms, may_often_tie)) return emit_folded(scaled);
  }
  return epilogue_.add(Divide{emit(x), narrowed(divisor)});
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
