#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "qfuse/tensor.h"

namespace qfuse::plan {

// An epilogue turns the value that a layer computed for one element into that element's outputs.
// Every step is exactly the FP32 operation written here, rounded to nearest even, with denormals.
// Back ends must not merge or reorder steps: that is what makes them agree bit for bit. Only
// Curve, Power and the functions marked so are approximations, each back end's own.

/// The result of Epilogue::steps[register].
using Register = std::int32_t;

/// The layer's own value for the element. Always the first step.
struct Source {};

/// The same element of Stage::operands[operand], as a float. Codes are not dequantized.
struct Load {
  std::int32_t operand;
};

/// fma(x, scale, bias). Each vector holds one value, or one per channel.
struct Affine {
  Register x;
  std::vector<float> scale;
  std::vector<float> bias;
};

/// fma(x, scale, y).
struct ScaledSum {
  Register x;
  float scale;
  Register y;
};

/// x / divisor. The vector holds one value, or one per channel.
struct Divide {
  Register x;
  std::vector<float> divisor;
};

/// x * y.
struct Multiply {
  Register x;
  Register y;
};

/// x / y.
struct Quotient {
  Register x;
  Register y;
};

enum class Activation : std::uint8_t {
  relu,      ///< x <= 0 ? 0 : x, so a NaN stays.
  saturate,  ///< The same, and at most 1. Free on the GPU after an Affine.
};

struct Activate {
  Register x;
  Activation function;
};

/// x <= lowest ? lowest : x, then x > highest ? highest : x, so a NaN stays. One bound may be
/// skipped, by giving it as -infinity or +infinity. Neither is -0.
struct Clamp {
  Register x;
  float lowest;
  float highest;
};

/// x < 0 ? x * slope : x. The vector holds one value, or one per channel.
struct Leak {
  Register x;
  std::vector<float> slope;
};

/// gain * function(x), to a few parts in 10^7. Where only halves or codes follow from it, a back
/// end may take a coarser form: see docs/kernels.md.
struct Curve {
  enum class Function : std::uint8_t {
    logistic,  ///< 1 / (1 + 2^x): the Affine before it supplies the sigmoid's factor, -log2(e).
    swish,     ///< x * (1 + tanh(x)), which is SiLU at 2x.
    tanh,
    erf,
    gelu,
    gelu_tanh,
    softplus,
    mish,
  };

  Register x;
  Function function;
  float gain = 1;  ///< Between 1e-15 and 1e15 in magnitude.
};

/// pow(x, exponent).
struct Power {
  Register x;
  float exponent;
};

/// To i8 or u8: the code saturate(round_half_even(x) + zero_point), and code 0 for a NaN.
/// To an 8-bit float: round_to_float8(). To f16 or bf16: the nearest such half.
/// The register holds the result as a float.
struct Round {
  Register x;
  DType type;
  std::int32_t zero_point = 0;
};

/// The vector holds one value, or one per channel.
struct Constant {
  std::vector<float> value;
};

struct Unary {
  enum class Function : std::uint8_t {
    magnitude,
    square_root,
    // These give whole numbers.
    sign,
    floor,
    ceil,
    nearest,  ///< A tie goes to the even side.
    truncate,
    // Approximations.
    exp,
    log,
    expm1,
    log1p,
    sin,
    cos,
    tan,
    asin,
    acos,
    atan,
    sinh,
    cosh,
    asinh,
    acosh,
    atanh,
  };

  Register x;
  Function function;

  bool gives_integers() const { return function >= Function::sign && function < Function::exp; }
  bool is_approximate() const { return function >= Function::exp; }
};

struct Binary {
  enum class Function : std::uint8_t {
    minimum,  ///< NaN if either is, as for the maximum.
    maximum,
    remainder,  ///< fmod(x, y)
    power,      ///< An approximation.
    // These give 1 or 0.
    equal,
    less,
    less_or_equal,
  };

  Register x;
  Register y;
  Function function;

  bool compares() const { return function >= Function::equal; }
};

/// condition != 0 ? x : y.
struct Select {
  Register condition;
  Register x;
  Register y;
};

using Step = std::variant<Source, Load, Affine, ScaledSum, Divide, Activate, Round, Multiply,
                          Quotient, Clamp, Leak, Curve, Power, Constant, Unary, Binary, Select>;

/// Calls `use` with each register that a Step reads, a sum's running value first.
void for_each_argument(auto& step, auto use) {
  std::visit(
      [&](auto& kind) {
        if constexpr (requires { kind.y; }) use(kind.y);
        if constexpr (requires { kind.x; }) use(kind.x);
        if constexpr (requires { kind.condition; }) use(kind.condition);
      },
      step);
}

struct Epilogue {
  std::vector<Step> steps{Source{}};

  /// The register stored to each of Stage::outputs. A half output rounds it to nearest even;
  /// an i32 or i64 output truncates it; for a type of one byte it must hold a value of that type.
  std::vector<Register> results;

  Register add(Step step) {
    steps.push_back(std::move(step));
    return static_cast<Register>(steps.size() - 1);
  }
};

}  // namespace qfuse::plan
