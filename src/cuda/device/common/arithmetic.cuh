// The roundings and exact functions of plan/ir/epilogue.h.
#pragma once

#include "device/common/activations.cuh"
#include "device/common/float8.cuh"

/// Rounds half to even and saturates four values, and packs their codes.
template <Type kType>
INLINE unsigned pack_codes(const float (&values)[4]) {
  const int a = __float2int_rn(values[0]), b = __float2int_rn(values[1]);
  const int c = __float2int_rn(values[2]), d = __float2int_rn(values[3]);
  unsigned high, all;
  if constexpr (QFUSE_SM < 75) {
    constexpr int kLowest = kType == Type::i8 ? -128 : 0;
    const auto code = [](int x) { return unsigned(min(max(x, kLowest), kLowest + 255)) & 0xff; };
    all = code(a) | code(b) << 8 | code(c) << 16 | code(d) << 24;
  } else if constexpr (kType == Type::i8) {
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, 0;" : "=r"(high) : "r"(d), "r"(c));
    asm("cvt.pack.sat.s8.s32.b32 %0, %1, %2, %3;" : "=r"(all) : "r"(b), "r"(a), "r"(high));
  } else {
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, 0;" : "=r"(high) : "r"(d), "r"(c));
    asm("cvt.pack.sat.u8.s32.b32 %0, %1, %2, %3;" : "=r"(all) : "r"(b), "r"(a), "r"(high));
  }
  return all;
}

INLINE unsigned pack_bytes(const int (&codes)[4]) {
  return __byte_perm(__byte_perm(codes[0], codes[1], 0x40), __byte_perm(codes[2], codes[3], 0x40),
                     0x5410);
}

/// round_half_even(x) + zero_point, wherever that is within reach of a code. Two additions are four
/// times as fast as the rounding instruction.
INLINE float round_and_shift(float x, float zero_point) {
  constexpr float kNoFraction = 12582912.0f;  // 1.5 * 2^23: floats here are one apart
  return __fsub_rn(__fadd_rn(x, kNoFraction), kNoFraction - zero_point);
}

template <Type kType>
INLINE float saturate_code(float x) {
  // A NaN must give 0, as the maximum with 0 does by itself. It must not come last, or the
  // assembler merges it into the conversion to a code, as an instruction that Hopper refuses.
  if constexpr (kType == Type::u8) return fminf(fmaxf(x, 0.0f), 255.0f);
  return x == x ? fminf(fmaxf(x, -128.0f), 127.0f) : 0;
}

/// The compiler knows which kind of memory it is.
template <class Entry>
INLINE Entry read_entry(const char* entries, unsigned index) {
  const Entry* entry = reinterpret_cast<const Entry*>(entries) + index;
  return __isShared(entries) ? *entry : __ldg(entry);
}

/// The entry for the code that `x` saturates to: see jit/lookups.h.
template <Type kType, Type kEntry>
INLINE auto look_up(const char* entries, float x) {
  unsigned byte;
  if constexpr (kType == Type::u8)
    asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(byte) : "f"(x));
  else
    asm("cvt.rni.sat.s8.f32 %0, %1;" : "=r"(byte) : "f"(x));
  const unsigned index = kType == Type::u8 ? byte : byte & 0xff;
  if constexpr (kEntry == Type::f32)
    return read_entry<float>(entries, index);
  else if constexpr (kEntry == Type::i8)
    return int(read_entry<signed char>(entries, index));
  else
    return int(read_entry<unsigned char>(entries, index));
}

/// The tensor cores would truncate. From sm_80 on only.
INLINE unsigned round_to_tf32(unsigned bits) {
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
  return bits;
}

/// Adds the products of four codes and four int8 weights.
template <Type kType>
INLINE int dot_product(unsigned codes, unsigned weights, int sum) {
  if constexpr (kType == Type::u8)
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(codes), "r"(weights));
  else
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(codes), "r"(weights));
  return sum;
}

INLINE float sign_of(float x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
INLINE float minimum_or_nan(float x, float y) { return x != x || x < y ? x : y; }
INLINE float maximum_or_nan(float x, float y) { return x != x || x > y ? x : y; }

// Unlike fmaxf and fminf, these keep an x that is NaN.
#if QFUSE_SM >= 80
INLINE float at_least(float x, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}
INLINE float at_most(float x, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(x) : "f"(bound));
  return x;
}
#else
INLINE float at_least(float x, float bound) { return x <= bound ? bound : x; }
INLINE float at_most(float x, float bound) { return x > bound ? bound : x; }
#endif

/// An infinity becomes a NaN, which fmaxf passes over.
INLINE float finite_magnitude(float x) { return fabsf(fmaf(x, 0.0f, x)); }

INLINE float infinity() { return __uint_as_float(0x7f800000); }
