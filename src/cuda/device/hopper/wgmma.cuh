// Fragments as wgmma fills them: four warps' at a time, asynchronously.
#pragma once

#include "device/fragments/fragments.cuh"
#include "device/hopper/ptx.cuh"

template <int kCount>
struct GroupFragments : Fragments<kCount> {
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

INLINE void copy_tables(TileTables& to, const Arguments& arguments, int filter_tile,
                        Barrier& arrived) {
  if constexpr (kTableCount > 0)
    copy_bytes(&to, arguments.tables + filter_tile * (TileTables::kBytes / 4), TileTables::kBytes,
               arrived);
}
