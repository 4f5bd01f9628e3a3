// Conversions of the 16-bit floats. GPUs before sm_80 lack the instructions for bfloat16.
#pragma once

#include "device/common/types.cuh"

template <Type kType = Type::f16>
INLINE float half_to_float(unsigned short bits) {
  if constexpr (kType == Type::bf16) return __uint_as_float(unsigned(bits) << 16);
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// Rounds to nearest even, in plain arithmetic.
INLINE unsigned short bfloat16_bits(float value) {
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

template <Type kType = Type::f16>
INLINE unsigned short float_to_half(float value) {
  unsigned short bits;
  if constexpr (kType == Type::f16)
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  else if constexpr (QFUSE_SM >= 80)
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  else
    bits = bfloat16_bits(value);
  return bits;
}

template <Type kType = Type::f16>
INLINE unsigned pack_halves(float low, float high) {
  unsigned bits;
  if constexpr (QFUSE_SM < 80)
    bits = float_to_half<kType>(low) | unsigned(float_to_half<kType>(high)) << 16;
  else if constexpr (kType == Type::f16)
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(bits) : "f"(high), "f"(low));
  return bits;
}

/// Of two pairs of 16-bit floats, half by half.
template <Type kType>
INLINE unsigned larger_halves(unsigned a, unsigned b) {
  if constexpr (QFUSE_SM < 80)
    return pack_halves<kType>(fmaxf(half_to_float<kType>(a), half_to_float<kType>(b)),
                              fmaxf(half_to_float<kType>(a >> 16), half_to_float<kType>(b >> 16)));
  else if constexpr (kType == Type::f16)
    asm("max.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else
    asm("max.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  return a;
}

/// Other types than the 16-bit floats leave `value` as it is.
template <Type kType>
INLINE float round_to_half(float value) {
  if constexpr (is_half(kType)) return half_to_float<kType>(float_to_half<kType>(value));
  return value;
}
