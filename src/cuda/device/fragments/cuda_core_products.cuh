// Products on the CUDA cores: dp4a for codes, FMA in FP32 for floats. device/fragments/products.cuh
// describes the interface.
//
// A thread keeps the sums that the tensor cores would give it, two rows of each fragment by a
// quarter of the filters, so both kinds of cores share one epilogue. It reads its rows in units of
// four multiplications: 16 codes, or 4 floats. Float weights are FP32, whatever the operand type.
#pragma once

#include "device/fragments/fragments.cuh"

template <class Config>
struct CudaCoreProducts {
  static constexpr Type kOperandType = Config::kOperandType;
  static constexpr int kRowStep = 8;
  static INLINE int first_row() { return threadIdx.x % 32 / 4; }

  static constexpr int kUnitBytes = is_code(kOperandType) ? 16 : 4 * size_of(kOperandType);
  static constexpr int kUnits = 32 / kUnitBytes;

  struct Weights {
    uint4 of[kUnits][Config::kTileFilters];
  };

  template <int kCount, class Address>
  static INLINE void add(Fragments<Config, 1> (&fragments)[kCount], Address address,
                         const Weights& weights) {
    // More units would not fit the instruction cache.
#pragma unroll 2
    for (int unit = 0; unit < kUnits; ++unit) {
      Run<4> pixels[2 * kCount];
#pragma unroll
      for (int row = 0; row < 2 * kCount; ++row)
        load_words<kUnitBytes, kUnitBytes>(address(row, unit * kUnitBytes), pixels[row].words);
#pragma unroll
      for (int own = 0; own < Config::kTileFilters / 4; ++own) {
        Run<4> filter;
        load_words<16, 16>(&weights.of[unit][own / 2 * 8 + threadIdx.x % 4 * 2 + own % 2],
                           filter.words);
#pragma unroll
        for (int i = 0; i < 4; ++i)
#pragma unroll
          for (int row = 0; row < 2 * kCount; ++row)
            add_product(fragments[row / 2].sums[0][own / 2 * 4 + row % 2 * 2 + own % 2],
                        pixels[row], filter, i);
      }
    }
  }

 private:
  static INLINE void add_product(int& sum, const Run<4>& pixel, const Run<4>& filter, int i) {
    sum = dot_product<kOperandType>(pixel.words[i], filter.words[i], sum);
  }

  /// The compiler shares a pixel's conversion between all filters.
  static INLINE void add_product(float& sum, const Run<4>& pixel, const Run<4>& filter, int i) {
    sum = fmaf(pixel.template value<kOperandType>(i), filter.value<Type::f32>(i), sum);
  }
};
