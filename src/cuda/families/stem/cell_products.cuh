// How a warpgroup multiplies 64 cells by the stem's weights, on either kind of tensor cores. Both
// read the same shared memory, and leave the same sums.
#pragma once

#include "device/fragments/mma_sync.cuh"
#include "device/hopper/wgmma.cuh"
#include "families/stem/cells.cuh"

constexpr int kThreads = 128 * kGroups, kTileFilters = Product::kTileFilters;
constexpr int kPitch = kTile.w + kCellTaps.w - 1;

/// A slice is 16 bytes of the reduction: one plane of one cell tap. A product takes two.
constexpr int kSlices = kPlanes * volume(kCellTaps), kProducts = ceil_div(kSlices, 2);

using Tables = TileTables<Product>;
using Planes = uint4[kPlanes][kPlaneCells];
using Weights = char[2 * kProducts][kTileFilters * 16];
using CellFragments = GroupFragments<Product, 1>;

/// From a window's first cell. An odd slice is paired with itself, against zero weights.
constexpr int slice_byte(int slice) {
  slice = smaller(slice, kSlices - 1);
  const int plane = slice / volume(kCellTaps), tap = slice % volume(kCellTaps);
  return 16 * (plane * kPlaneCells + tap / kCellTaps.w * kPitch + tap % kCellTaps.w);
}

/// With wgmma, whose sums the caller must await.
struct GroupCellProducts {
  struct Constants {
    alignas(128) Weights weights;
    Tables tables;
    Barrier arrived;

    /// By all threads of a block, which must synchronize before they await().
    INLINE void load(const Arguments& arguments) {
      if (threadIdx.x != 0) return;
      arrived.init(1);
      fence_for_async_units();
      arrived.expect(sizeof(weights) + Tables::kBytes);
      copy_bytes(weights, arguments.weights + blockIdx.y * sizeof(weights), sizeof(weights),
                 arrived);
      copy_tables(tables, arguments, blockIdx.y, arrived);
    }
    INLINE void await() { arrived.wait(0); }
  };

  template <class Config>
  static INLINE void start(GroupFragments<Config, 1>& mine, const Planes& planes, int first_cell,
                           const Constants& constants) {
    constexpr int kSliceBytes = sizeof(constants.weights[0]);
    const Descriptor weights =
        Descriptor::unswizzled(constants.weights).with_halves_apart(kSliceBytes);
    const Descriptor cells = Descriptor::unswizzled(planes) + first_cell * 16;
    begin_products();
#pragma unroll
    for (int product = 0; product < kProducts; ++product) {
      const int low = slice_byte(2 * product), high = slice_byte(2 * product + 1);
      Config::wgmma(mine.sums[0], (cells + low).with_halves_apart(high - low).bits(),
                    (weights + 2 * product * kSliceBytes).bits(), product > 0);
    }
    commit_products();
  }
};

/// With mma.sync. Each warp reads the weights for its own 16 cells.
struct WarpCellProducts {
  struct Constants {
    alignas(128) Weights weights;
    Tables tables;

    INLINE void load(const Arguments& arguments) {
      copy_together<kThreads>(weights, arguments.weights + blockIdx.y * sizeof(weights),
                              sizeof(weights));
      copy_together<kThreads>(&tables, arguments.tables + blockIdx.y * (Tables::kBytes / 4),
                              Tables::kBytes);
      commit_copies();
      await_copies<0>();
    }
    INLINE void await() {}
  };

  template <class Config>
  static INLINE void start(GroupFragments<Config, 1>& mine, const Planes& planes, int first_cell,
                           const Constants& constants) {
    // A lane names one row of a matrix: a cell of one slice, and a filter of one slice.
    const unsigned lane = threadIdx.x % 32, warp = threadIdx.x / 32 % 4;
    const auto* cell =
        reinterpret_cast<const char*>(&planes[0][first_cell + 16 * warp + lane % 16]);
    const char* filter = &constants.weights[lane / 8 % 2][16 * (lane / 16 * 8 + lane % 8)];
#pragma unroll
    for (auto& sum : mine.sums[0]) sum = 0;
#pragma unroll
    for (int product = 0; product < kProducts; ++product) {
      const uint4 pixels =
          load_matrices(cell + (lane < 16 ? slice_byte(2 * product) : slice_byte(2 * product + 1)));
#pragma unroll
      for (int first = 0; first < kTileFilters; first += 16) {
        const uint4 filters = load_matrices(filter + 16 * (2 * product * kTileFilters + first));
        multiply_matrices<Config::kOperandType>(&mine.sums[0][first / 2], pixels,
                                                {filters.x, filters.y});
        multiply_matrices<Config::kOperandType>(&mine.sums[0][first / 2 + 4], pixels,
                                                {filters.z, filters.w});
      }
    }
  }
};

using CellProducts = Choose<kOnWgmma, GroupCellProducts, WarpCellProducts>::Result;
