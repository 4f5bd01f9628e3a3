#pragma once

#include "cpu/kernels/vectors.h"

namespace qfuse::cpu {

/// The functions of plan::Curve, on vectors. The polynomials are minimax fits.
template <class Simd>
struct Curves {
  using V = Vectors<Simd>;
  using Floats = typename Simd::Floats;
  using Words = typename Simd::Words;

  static Floats exp(Floats x) { return exp2(x * kLog2E); }
  static Floats logistic(Floats x) { return 1 / (1 + exp2(x)); }
  static Floats swish(Floats x) { return x * (2 / (1 + exp2(x * (-2 * kLog2E)))); }

  static Floats tanh(Floats x) {
    // The general form cancels near zero.
    const Floats small = x * polynomial(x * x, 1.0F, -0.333246058F, 0.12877074F);
    return abs(x) < 0.25F ? small : 1 - 2 / (1 + exp2(x * (2 * kLog2E)));
  }

  static Floats erf(Floats x) {
    const Floats small =
        x * polynomial(x * x, 1.12837917F, -0.376112683F, 0.112501231F, -0.0244951129F);
    const Floats large = 1 - 2 * normal_tail(x * 1.41421356F);
    return abs(x) >= 0.5F ? (x < 0 ? -large : large) : small;
  }

  static Floats gelu(Floats x) {
    const Floats tail = normal_tail(x);
    return x * (x < 0 ? tail : 1 - tail);
  }

  static Floats gelu_tanh(Floats x) {
    constexpr float kLinear = -2 * 0.797884561F * kLog2E;
    return x / (1 + exp2(x * polynomial(x * x, kLinear, 0.044715F * kLinear)));
  }

  static Floats softplus(Floats x) {
    const Floats e = exp2(abs(x) * -kLog2E);
    const Floats log_of_one_more =
        e * polynomial(e, 1.0F, -0.499981802F, 0.332840611F, -0.24536847F, 0.178471464F,
                       -0.109021908F, 0.0449858453F, -0.00877870895F);
    return x > 0 ? x + log_of_one_more : log_of_one_more;
  }

  static Floats mish(Floats x) {
    // tanh(softplus(x)) is n / (n + 2), and has long been 1 where the limit keeps n finite.
    const Floats e = exp2(at_most(x * kLog2E, 30));
    const Floats n = e * (e + 2);
    return x * (n / (n + 2));
  }

 private:
  static constexpr float kLog2E = 1.44269504F;

  static Floats abs(Floats x) { return Floats(Words(x) & 0x7fffffffU); }

  /// Keeps a NaN.
  static Floats at_most(Floats x, float limit) { return x > limit ? V::broadcast(limit) : x; }

  /// The constant coefficient comes first.
  template <class... Rest>
  static Floats polynomial(Floats x, float first, Rest... rest) {
    if constexpr (sizeof...(rest) == 0)
      return V::broadcast(first);
    else
      return Simd::multiply_add(polynomial(x, rest...), x, V::broadcast(first));
  }

  /// Zero or infinite at the ends of the range of exponents.
  static Floats exp2(Floats x) {
    x = at_most(x < -127 ? V::broadcast(-127) : x, 128);
    // The sum's lowest bits are the biased exponent of the nearest whole power.
    constexpr float kRounder = 0x1.8p23F + 127;
    const Floats rounded = x + kRounder;
    return Floats(Words(rounded) << 23U) * polynomial(x - (rounded - kRounder), 1.0F, 0.693147203F,
                                                      0.240226479F, 0.0555033246F, 0.00961843735F,
                                                      0.0013398879F, 0.000153533746F);
  }

  /// The chance that a standard normal number exceeds |x|, right to 1.6e-7.
  static Floats normal_tail(Floats x) {
    return exp2(polynomial(at_most(abs(x), 16), -1.0F, -1.15112031F, -0.459052444F, -0.0530068502F,
                           0.00781056564F, -0.000687746156F, 2.42739152e-05F));
  }
};

}  // namespace qfuse::cpu
