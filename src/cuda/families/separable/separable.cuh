// A depthwise convolution and the one or two 1x1 convolutions after it.
//
// The sweep (device/sweep/sweep.cuh) takes all channels of its tile, and leaves each plane's
// results in shared memory, rounded as the tensor between the two layers would be. The warps then
// multiply them, on either kind of cores, 16 pixels by one tile of filters at a time. Where a block
// has only a share of the last filters, further blocks (blockIdx.y) repeat the work before those.
//
// The Tail comes from one_product.cuh or two_products.cuh.
#include "families/separable/tile.cuh"

using Sweep = PlaneSweep<Shape>;
using Middle = Epilogue<0>;

struct Shared {
  char sweep[Sweep::kSharedBytes];
  MiddleRows middle;
  Tail tail;
};
static_assert(sizeof(Shared) <= kSharedBytes);

extern "C" __global__ __launch_bounds__(kThreads, Shape::kBlocksPerSm) void separable(
    const __grid_constant__ Arguments arguments) {
  extern __shared__ __align__(128) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const Sweep sweep{arguments, shared.sweep};
  float4 entries[at_least_one(Middle::kTableCount)];
#pragma unroll
  for (int t = 0; t < Middle::kTableCount; ++t)
    entries[t] = sweep.constants<float4>(Sweep::kFirstTableRow + t);

  // These copies complete with the first plane's.
  constexpr i64 kSweepConstantBytes =
      i64(Sweep::kFirstTableRow + Middle::kTableCount) * Shape::kPaddedFilters * 4;
  shared.tail.load(arguments, arguments.weights + kSweepConstantBytes);
  shared.middle.zero_tail();

  char* const first_result =
      &shared.middle.of[sweep.top * kTileWidth + sweep.left][sweep.filter * size_of(Middle::kType)];
  const auto keep = [&](int plane, int row, int column, const float(&sources)[4]) {
    const bool exists = (Sweep::kLivePlanes == 1 || plane >= 0) &&
                        sweep.block.top + sweep.top + row < Shape::kWindow.output.h &&
                        sweep.block.left + sweep.left + column < Shape::kWindow.output.w;
    MiddleRows::put(first_result + (row * kTileWidth + column) * MiddleRows::kPitch, sweep.filter,
                    apply_inner<Middle>(arguments, sources, entries,
                                        exists ? Shape::kFilters - sweep.filter : 0));
  };
  sweep.run(keep, [&](int plane) {
    if (Sweep::kLivePlanes > 1 && plane < 0) return;
    __syncthreads();
    shared.tail.run(arguments, shared.middle, sweep.block.output_corner(plane));
  });
}
