#pragma once

#include <cstdint>

#include "cpu/kernels/vectors.h"

namespace qfuse::cpu {

template <class Simd>
struct CodeArithmetic {
  using Word = std::uint32_t;
  using Sums = typename Simd::Words;
  using V = Vectors<Simd>;

  static Sums start(const Product& product, std::int64_t row, std::int64_t filter) {
    const auto offsets = V::template read<Sums>(product.offsets + filter);
    if (product.zero_points == nullptr) return offsets;
    return offsets - product.patch_sums[row] * V::template read<Sums>(product.zero_points + filter);
  }

  static Sums add(Sums sums, Sums patch, Sums weights) { return Simd::dot(sums, patch, weights); }

  static auto finish(Sums sums) {
    return __builtin_convertvector(reinterpret_cast<typename Simd::Ints>(sums),
                                   typename Simd::Floats);
  }
};

template <class Simd>
struct FloatArithmetic {
  using Word = float;
  using Sums = typename Simd::Floats;

  static Sums start(const Product&, std::int64_t, std::int64_t) { return Sums{}; }
  static Sums add(Sums sums, Sums patch, Sums weights) {
    return Simd::multiply_add(patch, weights, sums);
  }
  static Sums finish(Sums sums) { return sums; }
};

/// The micro-kernel: kRows x kVectors sums stay in registers, and each step multiplies one word of
/// every patch by that word of every filter.
template <class Simd, class Arithmetic, int kRows, int kVectors>
void multiply_in_registers(const Product& product, std::int64_t first_row, float* out) {
  using V = Vectors<Simd>;
  using Word = typename Arithmetic::Word;
  using Sums = typename Arithmetic::Sums;
  const std::int64_t pitch = product.patch_pitch;
  const Word* patches = static_cast<const Word*>(product.patches) + first_row * pitch;
  const Word* weights = static_cast<const Word*>(product.weights);

  Sums sums[kRows * kVectors];
#pragma GCC unroll 32
  for (int index = 0; index < kRows * kVectors; ++index)
    sums[index] =
        Arithmetic::start(product, first_row + index / kVectors, index % kVectors * V::kLanes);

  const Word* const end = patches + product.words;
  do {
#pragma GCC unroll 32
    for (int index = 0; index < kRows * kVectors; ++index) {
      const Sums patch = patches[index / kVectors * pitch] - Sums{};
      const auto filters = V::template read<Sums>(weights + index % kVectors * V::kLanes);
      sums[index] = Arithmetic::add(sums[index], patch, filters);
    }
    weights += product.panel_filters;
  } while (++patches != end);

#pragma GCC unroll 32
  for (int index = 0; index < kRows * kVectors; ++index) {
    const std::int64_t row = first_row + index / kVectors;
    const std::int64_t filter = index % kVectors * V::kLanes;
    V::write(out + row * kTileChannels + filter, Arithmetic::finish(sums[index]));
  }
}

template <class Simd, class Arithmetic, int kVectors = Simd::kPanelVectors>
void multiply(Tile tile, const Product& operands, float* out) {
  if constexpr (kVectors > 1)
    if (tile.channels <= (kVectors - 1) * Simd::kLanes)
      return multiply<Simd, Arithmetic, kVectors - 1>(tile, operands, out);
  const Product product = operands;  // A copy, which stores to `out` cannot change.
  std::int64_t row = 0;
  for (; row + kProductRows <= tile.rows; row += kProductRows)
    multiply_in_registers<Simd, Arithmetic, kProductRows, kVectors>(product, row, out);
  for (; row < tile.rows; ++row)
    multiply_in_registers<Simd, Arithmetic, 1, kVectors>(product, row, out);
}

}  // namespace qfuse::cpu
