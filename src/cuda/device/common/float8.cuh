// Conversions of the 8-bit floats, as in core/float8.h. GPUs before sm_89 lack the instructions.
#pragma once

#include "device/common/halves.cuh"

template <Type kType>
constexpr float kLargestFloat8 = kType == Type::e4m3 ? 448.0f : 57344.0f;

/// Bytes 2 * `pair` and 2 * `pair` + 1 as two f16, which hold them exactly.
template <Type kType>
INLINE unsigned float8_pair_to_halves(unsigned word, int pair) {
  unsigned halves = __byte_perm(word, 0, pair == 0 ? 0x1404 : 0x3424);
  if constexpr (kType == Type::e5m2) return halves;
#if QFUSE_SM >= 89
  // The instruction can read either half of a register, but a shift would not be folded into it.
  unsigned short low, high;
  asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(word));
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair == 0 ? low : high));
#else
  // A half's exponent has one more bit, which only the NaN sets, and a bias larger by 8.
  constexpr unsigned kTwoTimes256 = 0x5c005c00;
  const unsigned magnitudes = halves >> 1 & 0x3f803f80;
  halves = (halves & 0x80008000) | ((magnitudes + 0x00800080) & 0x40004000) | magnitudes;
  asm("mul.rn.f16x2 %0, %0, %1;" : "+r"(halves) : "r"(kTwoTimes256));
#endif
  return halves;
}

/// All four bytes, for the tensor cores of GPUs that multiply no 8-bit floats.
template <Type kType>
INLINE uint2 float8_to_halves(unsigned word) {
  return {float8_pair_to_halves<kType>(word, 0), float8_pair_to_halves<kType>(word, 1)};
}

/// The value of byte `index`. The compiler shares the conversion between both bytes of a pair.
template <Type kType>
INLINE float float8_to_float(unsigned word, int index) {
  return half_to_float(float8_pair_to_halves<kType>(word, index / 2) >> index % 2 * 16);
}

/// Rounds to nearest even and saturates, in plain arithmetic.
template <Type kType>
INLINE unsigned float8_code(float x) {
  constexpr int kMantissaBits = kType == Type::e4m3 ? 3 : 2, kBias = kType == Type::e4m3 ? 7 : 15;
  constexpr int kDropped = 23 - kMantissaBits;
  constexpr float kNormalUnits = 1 << (kBias - 1);
  if (x != x) return 0x7f;
  const float magnitude = fminf(fabsf(x), kLargestFloat8<kType>);
  const unsigned bits = __float_as_uint(magnitude);
  const unsigned rounded = bits + (1 << (kDropped - 1)) - 1 + (bits >> kDropped & 1);
  const unsigned code = magnitude * kNormalUnits < 1
                            ? __float2int_rn(magnitude * (kNormalUnits * (1 << kMantissaBits)))
                            : (rounded >> kDropped) - ((127 - kBias) << kMantissaBits);
  return code | (__float_as_uint(x) >> 24 & 0x80);
}

/// Two codes. Infinities saturate too.
template <Type kType>
INLINE unsigned float8_pair(float low, float high) {
#if QFUSE_SM >= 89
  unsigned short codes;
  if constexpr (kType == Type::e4m3)
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
  else
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %2;" : "=h"(codes) : "f"(high), "f"(low));
  return codes;
#else
  return float8_code<kType>(low) | float8_code<kType>(high) << 8;
#endif
}

template <Type kType>
INLINE float round_to_float8(float x) {
  return float8_to_float<kType>(float8_pair<kType>(x, 0), 0);
}

/// Rounds and saturates four values, but keeps the infinities of E5M2.
template <Type kType>
INLINE unsigned pack_float8(const float (&values)[4]) {
  unsigned word =
      float8_pair<kType>(values[0], values[1]) | float8_pair<kType>(values[2], values[3]) << 16;
  if constexpr (kType == Type::e5m2) {
#pragma unroll
    for (int i = 0; i < 4; ++i)  // An infinity's code follows the largest finite one.
      word += unsigned(fabsf(values[i]) == __uint_as_float(0x7f800000)) << 8 * i;
  }
  return word;
}

/// Four 8-bit floats as signed bytes in the same order, or back. Other types stay as they are.
template <Type kType>
INLINE unsigned in_integer_order(unsigned word) {
  return is_float8(kType) ? word ^ (word >> 7 & 0x01010101) * 0x7f : word;
}
