// mma.sync for each type and generation: 16 pixels by 32 bytes, against 8 filters.
#pragma once

#include "device/common/arithmetic.cuh"
#include "device/common/copies.cuh"

/// Four matrices of 8 rows by 16 bytes, of which each lane names one row.
INLINE uint4 load_matrices(const char* row) {
  uint4 x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "r"(shared_address(row))
               : "memory");
  return x;
}

/// The first two of those, whose rows the first 16 lanes name.
INLINE uint4 load_two_matrices(const char* row) {
  uint4 x{};
  asm volatile("ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%0, %1}, [%2];"
               : "=r"(x.x), "=r"(x.y)
               : "r"(shared_address(row))
               : "memory");
  return x;
}

/// Four matrices of halves, each transposed.
INLINE uint4 load_transposed_matrices(const char* row) {
  uint4 x;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "r"(shared_address(row))
               : "memory");
  return x;
}

/// Transposes a matrix of 8 by 8 pairs of bytes, whose rows the first eight lanes name. From sm_90
/// on only.
INLINE void store_transposed_matrix(char* row, unsigned pairs) {
  asm volatile(
      "stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%0], {%1};" ::"r"(shared_address(row)),
      "r"(pairs)
      : "memory");
}

#define MMA(shape_and_types, kind, left, right)                    \
  asm("mma.sync.aligned." shape_and_types                          \
      " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "            \
      "{%0, %1, %2, %3};"                                          \
      : kind(sums[0]), kind(sums[1]), kind(sums[2]), kind(sums[3]) \
      : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y))

#define HALF_MMA(shape_and_types)                                                                \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                               \
      : "r"(upper), "r"(lower), "r"(filters))

/// As Target::has_float8_mma(). The instruction came with NVRTC 12.4, whose version of it for an
/// sm_90 that is restricted to sm_89 gives wrong sums.
constexpr int kCompilerVersion = 100 * __CUDACC_VER_MAJOR__ + __CUDACC_VER_MINOR__;
constexpr bool kHasFloat8Mma = (QFUSE_SM == 89 || QFUSE_SM == 120 || QFUSE_SM == 121) &&
                               kCompilerVersion >= (__CUDA_ARCH__ == 900 ? 1300 : 1204);

/// sm_75's product of codes: 8 pixels by 16 bytes.
template <Type kType>
INLINE void multiply_quarter(int* sums, unsigned pixels, unsigned filters) {
  if constexpr (kType == Type::u8)
    asm("mma.sync.aligned.m8n8k16.row.col.s32.u8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[0]), "+r"(sums[1])
        : "r"(pixels), "r"(filters));
  else
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[0]), "+r"(sums[1])
        : "r"(pixels), "r"(filters));
}

/// Half a product of halves, and all that sm_75 has: 16 pixels by 16 bytes.
template <Type kType = Type::f16>
INLINE void multiply_half(float* sums, unsigned upper, unsigned lower, unsigned filters) {
  if constexpr (kType == Type::f16)
    HALF_MMA("m16n8k8.row.col.f32.f16.f16.f32");
  else
    HALF_MMA("m16n8k8.row.col.f32.bf16.bf16.f32");
}

template <Type kType>
INLINE void multiply_matrices(int* sums, uint4 pixels, uint2 filters) {
  if constexpr (QFUSE_SM < 80) {
    multiply_quarter<kType>(sums, pixels.x, filters.x);
    multiply_quarter<kType>(sums + 2, pixels.y, filters.x);
    multiply_quarter<kType>(sums, pixels.z, filters.y);
    multiply_quarter<kType>(sums + 2, pixels.w, filters.y);
  } else if constexpr (kType == Type::u8) {
    MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r", pixels, filters);
  } else {
    MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r", pixels, filters);
  }
}

/// The compiler shares the conversions between all the products of an operand.
template <Type kType>
INLINE void multiply_matrices(float* sums, uint4 pixels, uint2 filters) {
  if constexpr (is_float8(kType) && !kHasFloat8Mma) {
    // A word's four codes land in two matrices of halves, in the same order on both sides.
    const auto as_halves = [&](unsigned upper_codes, unsigned lower_codes, unsigned filter_codes) {
      const uint2 upper = float8_to_halves<kType>(upper_codes);
      const uint2 lower = float8_to_halves<kType>(lower_codes);
      multiply_matrices<Type::f16>(sums, {upper.x, lower.x, upper.y, lower.y},
                                   float8_to_halves<kType>(filter_codes));
    };
    as_halves(pixels.x, pixels.y, filters.x);
    as_halves(pixels.z, pixels.w, filters.y);
  } else if constexpr (QFUSE_SM < 80) {
    multiply_half(sums, pixels.x, pixels.y, filters.x);
    multiply_half(sums, pixels.z, pixels.w, filters.y);
  } else if constexpr (kType == Type::e4m3) {
    MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f", pixels, filters);
  } else if constexpr (kType == Type::e5m2) {
    MMA("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f", pixels, filters);
  } else if constexpr (kType == Type::f16) {
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f", pixels, filters);
  } else if constexpr (kType == Type::bf16) {
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", pixels, filters);
  } else {
    pixels = {round_to_tf32(pixels.x), round_to_tf32(pixels.y), round_to_tf32(pixels.z),
              round_to_tf32(pixels.w)};
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f", pixels, filters);
  }
}

/// The same with the sides swapped: 16 filters against 8 pixels. From sm_80 on only.
template <Type kType, class Sum>
INLINE void multiply_filters_by_pixels(Sum* sums, uint4 left, uint2 right) {
  if constexpr (kType == Type::u8)
    MMA("m16n8k32.row.col.s32.s8.u8.s32", "+r", left, right);
  else
    multiply_matrices<kType>(sums, left, right);
}
