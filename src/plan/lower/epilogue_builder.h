#pragma once

#include <cmath>
#include <optional>
#include <variant>
#include <vector>

#include "graph/quantization.h"
#include "plan/ir/epilogue.h"

namespace qfuse::plan {

/// One number for all channels, or one for each.
using Channelwise = std::vector<double>;

/// Whether a factor and its reciprocal stay far from the ends of FP32's range.
inline bool is_tame(double factor) { return std::abs(factor) > 1e-15 && std::abs(factor) < 1e15; }

/// A value of an epilogue for which no steps have been spent yet: the sum of its terms and its
/// bias, perhaps bent. Later operators fold their constants into it, in double precision.
struct Formula {
  /// What a register holds, as far as that tells whether it often lands on a tie of a Quantize.
  enum class Spread : std::uint8_t {
    smooth,   ///< Derived from the layer's own sum.
    codes,    ///< 8-bit integers.
    unknown,  ///< Floats that may well be dequantized codes.
  };

  struct Term {
    Register x = 0;
    Spread spread = Spread::smooth;
    Channelwise scale{1};
  };

  // The functions of the sum that a later scale can pass through, or enter, at no cost.
  struct Straight {};
  struct Clamped {
    double lowest;
    double highest;
  };
  /// From 0 to a bound that differs between channels.
  struct Capped {
    Channelwise highest;
  };
  struct Leaking {
    Channelwise slope;
  };
  /// sum * clamp(slope * sum + 1 / 2, 0, 1).
  struct HardGated {
    Channelwise slope;
  };
  struct Multiplied {
    Register factor;
  };
  struct Curved {
    Curve::Function function;
    double gain = 1;
  };
  using Bend = std::variant<Straight, Clamped, Capped, Leaking, HardGated, Multiplied, Curved>;

  std::vector<Term> terms;
  Channelwise bias{0};
  Bend bend;

  /// The same value by the graph's own FP32 operations, if those can be followed exactly.
  std::optional<Register> literal;

  bool is_bent() const { return !std::holds_alternative<Straight>(bend); }
};

/// Turns a layer's elementwise operators into the shortest sequence of steps.
class EpilogueBuilder {
 public:
  /// A layer that only moves elements has an exact source. Its epilogue has time to spare, so it
  /// repeats the graph's operations and agrees with them bit for bit.
  explicit EpilogueBuilder(bool source_is_exact) : source_is_exact_(source_is_exact) {}

  Formula source() const;
  Formula load(std::int32_t operand, DType type);

  Formula affine(Formula x, const Channelwise& scale, const Channelwise& bias);
  Formula add(Formula a, Formula b);
  Formula multiply(Formula a, Formula b);
  Formula divide(const Formula& a, const Formula& b);
  /// Every divisor must be tame.
  Formula divide(Formula x, const Channelwise& divisor);

  /// A bound may be infinite. If they cross, the result is `highest`.
  Formula clamp(Formula x, double lowest, double highest);
  Formula leak(Formula x, const Channelwise& slope);
  Formula hard_swish(Formula x);
  Formula curve(Formula x, Curve::Function function);
  Formula power(Formula x, double exponent);

  Formula constant(const Channelwise& value);
  Formula unary(const Formula& x, Unary::Function function);
  Formula binary(const Formula& x, const Formula& y, Binary::Function function);
  Formula select(const Formula& condition, const Formula& x, const Formula& y);

  Formula round_to_half(const Formula& x, DType type);
  /// Truncates. An i8 or u8 wraps around.
  Formula to_integer(const Formula& x, DType type);

  /// Parameters with an axis are taken to run along the channels.
  Formula quantize(const Formula& x, const graph::Quantization& parameters);
  Formula dequantize(const Formula& codes, const graph::Quantization& parameters);

  /// `x` in a form that several consumers can build on without each repeating its steps.
  Formula share(const Formula& x);

  /// Spends the steps that compute `x`, which becomes just their result.
  Register evaluate(Formula& x);

  /// The steps that `results` need, each right before its first use.
  Epilogue finish(const std::vector<Register>& results) const;

 private:
  /// `bend` applied to `x`, with no literal.
  Formula bent(Formula x, Formula::Bend bend);

  /// If `x` is a curve, or a sum with one.
  std::optional<Register> argument_of_curve(const Formula& x) const;
  /// Whether the layer's own sum reaches `x` without being rounded.
  bool follows_sum(Register x) const;

  Register emit(const Formula& x);
  Register emit_folded(const Formula& x);
  Register emit_bend(Register sum, const Formula::Bend& bend);
  Register emit_clamp(Register x, double lowest, double highest);
  Register emit_quotient(const Formula& x, const graph::Quantization& parameters);
  Register emit_float8(Register quotient, const graph::Quantization& parameters);

  Epilogue epilogue_;
  bool source_is_exact_;
};

}  // namespace qfuse::plan
