// Fragments as wgmma fills them: four warps' at a time, asynchronously.
#pragma once

#include "device/fragments/fragments.cuh"
#include "device/hopper/ptx.cuh"

template <class Config, int kCount>
struct GroupFragments : Fragments<Config, kCount> {
  static constexpr int kTileFilters = Config::kTileFilters;

  /// Where this thread's row lies among the 64 * kCount of its warpgroup.
  static INLINE int place_of(int row) {
    return row / 2 * 64 + threadIdx.x / 32 % 4 * 16 + row % 2 * 8 + threadIdx.x % 32 / 4;
  }

  INLINE void await_sums() {
    await_products<0>();
#pragma unroll
    for (int i = 0; i < kCount * kTileFilters / 2; ++i)
      pin(this->sums[i / (kTileFilters / 2)][i % (kTileFilters / 2)]);
  }
};

template <class Config>
INLINE void copy_tables(TileTables<Config>& to, const Arguments& arguments, int filter_tile,
                        Barrier& arrived) {
  constexpr int kBytes = TileTables<Config>::kBytes;
  if constexpr (kBytes > 0)
    copy_bytes(&to, arguments.tables + filter_tile * (kBytes / 4), kBytes, arrived);
}
