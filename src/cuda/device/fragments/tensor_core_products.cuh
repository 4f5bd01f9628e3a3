// Products on the tensor cores, with mma.sync. device/fragments/products.cuh describes the
// interface.
//
// Whatever the type, a step is four matrices of 8 pixels by 16 bytes against two of 8 filters by 16
// bytes, and a lane holds word `lane % 4` of row `lane / 4` of each.
#pragma once

#include "device/fragments/fragments.cuh"
#include "device/fragments/mma_sync.cuh"

template <class Config>
struct TensorCoreProducts {
  using Sum = SumOf<Config::kOperandType>;

  static constexpr int kRowStep = 16;
  static INLINE int first_row() { return threadIdx.x % 16; }

  /// For each lane, its operands of two products of 8 filters.
  struct Weights {
    uint4 of[Config::kTileFilters / 16][32];
  };

  template <int kCount, class Address>
  static INLINE void add(Fragments<Config, 1> (&fragments)[kCount], Address address,
                         const Weights& weights) {
    const int lane = threadIdx.x % 32;
    uint4 pixels[kCount];
#pragma unroll
    for (int f = 0; f < kCount; ++f) pixels[f] = load_matrices(address(f, lane / 16 * 16));
#pragma unroll
    for (int i = 0; i < Config::kTileFilters / 16; ++i) {
      const uint4 filters = weights.of[i][lane];
#pragma unroll
      for (int f = 0; f < kCount; ++f) {
        add_product(&fragments[f].sums[0][8 * i], pixels[f], {filters.x, filters.y});
        add_product(&fragments[f].sums[0][8 * i + 4], pixels[f], {filters.z, filters.w});
      }
    }
  }

 private:
  /// The tensor cores keep fewer bits of a sum of FP8 products than FP32 has, so a long one is
  /// added up outside them.
  static INLINE void add_product(Sum* sums, uint4 pixels, uint2 filters) {
    Sum product[4] = {};
    multiply_matrices<Config::kOperandType>(Config::kPromotesSums ? product : sums, pixels,
                                            filters);
    if constexpr (Config::kPromotesSums) {
#pragma unroll
      for (int i = 0; i < 4; ++i) sums[i] += product[i];
    }
  }
};
