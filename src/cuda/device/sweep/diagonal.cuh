// The taps of halves and 8-bit floats on the tensor cores, as diagonal matrices.
//
// A warp has 16 filters, and each row of four lanes is a team. One product takes two of each lane's
// four filters through two taps, for two adjacent columns. That is barely faster than FMAs, but it
// leaves the issue slots to the loads and the epilogue, and needs no conversion to FP32.
#pragma once

#include "device/fragments/mma_sync.cuh"
#include "device/sweep/halo.cuh"

/// What the tensor cores multiply an input of this type as.
constexpr Type half_type_for(Type input) { return input == Type::bf16 ? input : Type::f16; }

/// A lane's part of the two matrices of one tap, from the weights of its own four filters.
template <Type kHalfType>
INLINE Run<4> diagonals_of(const Run<4>& weights) {
  const unsigned lane = threadIdx.x % 32, column = lane / 4;
  const unsigned mask = column / 2 == lane % 4 ? 0xffffu << column % 2 * 16 : 0;
  const auto pair = [&](int first) {
    return mask & pack_halves<kHalfType>(weights.value<Type::f32>(first),
                                         weights.value<Type::f32>(first + 1));
  };
  return {pair(0), pair(2)};
}

/// Like InputRow in taps.cuh.
template <class Shape>
struct DiagonalRow {
  static constexpr Type kHalfType = half_type_for(Shape::kType);
  static constexpr int kPixels = Shape::columns_under(Shape::kColumns);
  unsigned pairs[kPixels][2];

  INLINE explicit DiagonalRow(const char* first) {
#pragma unroll
    for (int i = 0; i < kPixels; ++i) {
      if constexpr (is_float8(Shape::kType)) {
        const uint2 halves = float8_to_halves<Shape::kType>(
            *reinterpret_cast<const unsigned*>(first + Shape::column_offset(i)));
        pairs[i][0] = halves.x, pairs[i][1] = halves.y;
      } else {
        load_words<8, 8>(first + Shape::column_offset(i), pairs[i]);
      }
    }
  }

  /// Taps 0 and 2 share a product, as do 1 and 3: its operands are then four adjacent pixels.
  template <class Sums, class Weights>
  INLINE void add_to(Sums& sums, const Weights& weights, int tap_row) const {
#pragma unroll
    for (int i = 0; i < Shape::kColumns; ++i) {
      const int column = i / 2 * 2, pair = i % 2;
      const auto pixel = [&](int step, int tap) {
        return pairs[(column + step) * Shape::kStride.w + tap * Shape::kDilation.w][pair];
      };
      const auto weight = [&](int tap) {
        return weights[tap_row * Shape::kKernel.w + tap].words[pair];
      };
      auto *left = &sums[column][2 * pair], *right = &sums[column + 1][2 * pair];
      float four[4] = {left[0], left[1], right[0], right[1]};
#pragma unroll
      for (int tap = 0; tap < Shape::kKernel.w; ++tap) {
        if (tap % 4 >= 2) continue;
        if (tap + 2 < Shape::kKernel.w)
          multiply_matrices<kHalfType>(
              four, {pixel(0, tap), pixel(1, tap), pixel(0, tap + 2), pixel(1, tap + 2)},
              {weight(tap), weight(tap + 2)});
        else
          multiply_half<kHalfType>(four, pixel(0, tap), pixel(1, tap), weight(tap));
      }
      left[0] = four[0], left[1] = four[1], right[0] = four[2], right[1] = four[3];
    }
  }
};
