#pragma once

#include <array>
#include <cstdint>

#include "graph/ops/definition.h"

// The other functions of single elements.

namespace qfuse::graph {

/// The functions of one element that are not activations. The result has the type of x.
struct Math {
  /// `round` takes a tie to the even side.
  enum class Kind : std::uint8_t {
    abs,
    exp,
    log,
    sqrt,
    floor,
    ceil,
    round,
    sign,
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
    expm1,
    log1p,
    negation
  };
  static constexpr std::array kSignatures{
      Signature{"Abs"},   Signature{"Exp"},   Signature{"Log"},   Signature{"Sqrt"},
      Signature{"Floor"}, Signature{"Ceil"},  Signature{"Round"}, Signature{"Sign"},
      Signature{"Sin"},   Signature{"Cos"},   Signature{"Tan"},   Signature{"Asin"},
      Signature{"Acos"},  Signature{"Atan"},  Signature{"Sinh"},  Signature{"Cosh"},
      Signature{"Asinh"}, Signature{"Acosh"}, Signature{"Atanh"}, Signature{"Expm1"},
      Signature{"Log1p"}, Signature{"Not"}};
  Kind kind = Kind::abs;

  DType infer_type(const Operands& in) const;
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// The functions of two elements besides the four below. Both sides broadcast.
struct Combine {
  enum class Kind : std::uint8_t {
    min,
    max,
    pow,   ///< The exponent may have another type.
    mod,   ///< The result has the sign of the divisor.
    fmod,  ///< The result has the sign of the dividend.
    // These give booleans.
    equal,
    less,
    less_or_equal,
    greater,
    greater_or_equal,
    both,
    either,
    only_one,
  };
  static constexpr std::array kSignatures{
      Signature{"Min", 2, 2, 2},     Signature{"Max", 2, 2, 2},
      Signature{"Pow", 2, 2, 2},     Signature{"Mod", 2, 2, 2},
      Signature{"Mod", 2, 2, 2},     Signature{"Equal", 2, 2, 2},
      Signature{"Less", 2, 2, 2},    Signature{"LessOrEqual", 2, 2, 2},
      Signature{"Greater", 2, 2, 2}, Signature{"GreaterOrEqual", 2, 2, 2},
      Signature{"And", 2, 2, 2},     Signature{"Or", 2, 2, 2},
      Signature{"Xor", 2, 2, 2}};
  Kind kind = Kind::min;

  void attributes(auto& access) {
    bool is_fmod = kind == Combine::Kind::fmod;
    if (!is_fmod && kind != Combine::Kind::mod) return;
    access("fmod", is_fmod);
    kind = is_fmod ? Combine::Kind::fmod : Combine::Kind::mod;
  }
  DType infer_type(const Operands& in) const;
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// The functions of the bits of two integers. Both sides broadcast.
struct Bitwise {
  /// A shift by a negative or too large a number leaves only copies of the sign, or zeros.
  enum class Kind : std::uint8_t { both, either, only_one, shift };
  enum class Direction : std::uint8_t { none, left, right };
  static constexpr std::array kSignatures{
      Signature{"BitwiseAnd", 2, 2, 2}, Signature{"BitwiseOr", 2, 2, 2},
      Signature{"BitwiseXor", 2, 2, 2}, Signature{"BitShift", 2, 2, 2}};
  Kind kind = Kind::both;
  Direction direction = Direction::none;

  void attributes(auto& access) {
    if (kind == Bitwise::Kind::shift) access("direction", direction, {"", "LEFT", "RIGHT"});
  }
  DType infer_type(const Operands& in) const;
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// condition, the result where it holds, the result elsewhere. All three broadcast.
struct Where {
  static constexpr Signature kSignature{"Where", 3, 3, 3};

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

// These four follow ArithmeticRules. Integers wrap around, and a Div of them truncates.

struct Add {
  static constexpr Signature kSignature{"Add", 2, 2, 2};
};

struct Sub {
  static constexpr Signature kSignature{"Sub", 2, 2, 2};
};

struct Mul {
  static constexpr Signature kSignature{"Mul", 2, 2, 2};
};

struct Div {
  static constexpr Signature kSignature{"Div", 2, 2, 2};
};

/// x, slopes that broadcast to x.
struct PRelu {
  static constexpr Signature kSignature{"PRelu", 2, 2, 2};

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// Floats truncate to integers, integers wrap around, and whatever is not zero is true.
struct Cast {
  static constexpr Signature kSignature{"Cast"};
  DType to = DType::f32;

  void attributes(auto& access) {
    access.require("to");
    access("to", to);
    access.ignore("saturate");  // This and the next apply to 8-bit floats, which a Q gives.
    access.ignore("round_mode");
  }
  DType infer_type(const Operands& in) const;
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

}  // namespace qfuse::graph
