// The functions of plan::Curve. Each takes `gain`, or its reciprocal `loss` where a denominator
// absorbs that for free. They need at most two instructions of the special function unit.
#pragma once

#include "device/common/types.cuh"

constexpr float kLog2E = 1.44269504f;

INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

INLINE float fast_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

/// The constant coefficient comes first.
template <class... Rest>
INLINE float polynomial(float x, float first, Rest... rest) {
  if constexpr (sizeof...(rest) == 0)
    return first;
  else
    return fmaf(polynomial(x, rest...), x, first);
}

INLINE float curve_logistic(float x, float loss) {
  return fast_reciprocal(fmaf(fast_exp2(x), loss, loss));
}

INLINE float curve_swish(float x, float gain) {
  return x * curve_logistic(x * (-2 * kLog2E), 0.5f) * gain;
}

INLINE float curve_tanh(float x, float gain) {
  // The general form cancels near zero.
  const float small = x * polynomial(x * x, 1.0f, -0.333246058f, 0.12877074f);
  const float large = fmaf(fast_reciprocal(fast_exp2(x * (2 * kLog2E)) + 1), -2.0f, 1.0f);
  return gain * (fabsf(x) < 0.25f ? small : large);
}

INLINE float curve_erf(float x, float gain) { return gain * erff(x); }

INLINE float curve_gelu(float x, float gain) {
  // The logarithm of the normal distribution's tail, which is then right to 1.6e-7.
  const float tail =
      fast_exp2(polynomial(fminf(fabsf(x), 16.0f), -1.0f, -1.15112031f, -0.459052444f,
                           -0.0530068502f, 0.00781056564f, -0.000687746156f, 2.42739152e-05f));
  return x * (x < 0 ? tail * gain : fmaf(-tail, gain, gain));
}

/// `factor` times what GELU's approximation takes the tanh of.
INLINE float gelu_cubic(float x, float factor) {
  const float linear = 0.797884561f * factor;
  return x * fmaf(x * x, 0.044715f * linear, linear);
}

INLINE float curve_gelu_tanh(float x, float gain) {
  return x * curve_logistic(gelu_cubic(x, -2 * kLog2E), 1) * gain;
}

INLINE float curve_softplus(float x, float gain) {
  // log(1 + e) / e, as lg2.approx would lose a small e.
  const float e = fast_exp2(fabsf(x) * -kLog2E);
  const float ratio = polynomial(e, 1.0f, -0.499981802f, 0.332840611f, -0.24536847f, 0.178471464f,
                                 -0.109021908f, 0.0449858453f, -0.00877870895f);
  return gain * fmaf(e, ratio, fmaxf(x, 0.0f));
}

INLINE float curve_mish(float x, float loss) {
  // tanh(softplus(x)) is n / (n + 2), and has long been 1 where the limit keeps n finite.
  const float e = fast_exp2(fminf(x * kLog2E, 30.0f));
  const float n = e * (e + 2);
  return x * (n * fast_reciprocal(fmaf(n, loss, 2 * loss)));
}

// Quicker forms, for results that only become halves or codes. Their errors are small beside
// gain * x, but not beside the vanishing results of a negative x.

/// y * (1 + tanh(x)). PTX promises this tanh to 11 bits; Hopper's is within 8e-6.
INLINE float gate_by_tanh(float y, float x) {
  if constexpr (QFUSE_SM < 75)
    return y * curve_logistic(x * (-2 * kLog2E), 0.5f);
  else
    asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return fmaf(y, x, y);
}

INLINE float coarse_swish(float x, float gain) { return gate_by_tanh(x, x) * gain; }

INLINE float coarse_gelu_tanh(float x, float gain) {
  return gate_by_tanh(x * (gain / 2), gelu_cubic(x, 1));
}

INLINE float coarse_gelu(float x, float gain) {
  // Twice the normal distribution's tail; the result is within 6e-7. The polynomial falls for
  // ever, so x needs no limit.
  const float tails =
      fast_exp2(fabsf(x) * polynomial(fabsf(x), -1.15100057f, -0.459595722f, -0.0521468008f,
                                      0.00719880869f, -0.000488118316f));
  const float half = gain / 2;
  return fmaf(fabsf(x), fmaf(-tails, half, half), x * half);
}
