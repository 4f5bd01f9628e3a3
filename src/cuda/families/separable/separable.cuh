// A depthwise convolution and the 1x1 convolution after it.
//
// The sweep (device/sweep/sweep.cuh) takes all channels of its tile, and leaves each plane's
// results in shared memory, rounded as the tensor between the two layers would be. The warps then
// multiply them, on either kind of cores, 16 pixels by one tile of filters at a time. A block has
// kBlockTiles of those tiles; where there are more, further blocks (blockIdx.y) repeat the
// depthwise work.
#include "device/fragments/projection.cuh"
#include "device/sweep/sweep.cuh"

using Shape = SweepShape<Depthwise>;
using Sweep = PlaneSweep<Shape>;
using Middle = Epilogue<0>;

constexpr int kThreads = Shape::kThreads, kTileHeight = Shape::kTileHeight,
              kTileWidth = Shape::kTileWidth;
constexpr int kTilePixels = kTileHeight * kTileWidth, kPixelGroups = ceil_div(kTilePixels, 16);
constexpr int kMiddleElementBytes = size_of(Middle::kType);
constexpr int kSteps = ceil_div(Shape::kFilters * kMiddleElementBytes, 32);
/// An odd multiple of 16, so that the eight rows of a matrix lie in different banks.
constexpr int kMiddlePitch = 32 * kSteps + 16;

struct Shared {
  char sweep[Sweep::kSharedBytes];
  char middle[16 * kPixelGroups][kMiddlePitch];
  Projection<Product, kSteps, kBlockTiles> projection;
};
static_assert(sizeof(Shared) <= kSharedBytes);

/// A warp's 16 pixels of the plane at `corner`, through one of the block's tiles of filters.
INLINE void project(const Arguments& arguments, const Shared& shared, Position corner, int group,
                    int block_tile) {
  const int lane = threadIdx.x % 32, filter_tile = blockIdx.y * kBlockTiles + block_tile;
  if (filter_tile * Product::kTileFilters >= Epilogue<1>::kChannels) return;
  int pixels[2];
#pragma unroll
  for (int row = 0; row < 2; ++row) {
    const unsigned place = 16 * group + 8 * row + lane / 4;
    const Position at{corner.sample, corner.d, corner.h + int(place / kTileWidth),
                      corner.w + int(place % kTileWidth)};
    const bool exists =
        (kTilePixels % 16 == 0 || place < kTilePixels) &&
        (is_always_multiple(Product::kSumsSize.h, kTileHeight) || at.h < Product::kSumsSize.h) &&
        (is_always_multiple(Product::kSumsSize.w, kTileWidth) || at.w < Product::kSumsSize.w);
    const int pixel = pixel_at(at, Product::kSumsSize);
    __builtin_assume(pixel >= 0);
    pixels[row] = exists ? pixel : -1;
  }
  shared.projection.run<kMiddlePitch>(arguments, shared.middle[16 * group], pixels, blockIdx.y,
                                      block_tile);
}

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
  shared.projection.load<kThreads>(arguments, arguments.weights + kSweepConstantBytes, blockIdx.y);
  // Channels past the last have zero weights, but a stray NaN would survive that.
  constexpr bool kZeroesTail =
      !is_code(Middle::kType) && Shape::kFilters * kMiddleElementBytes % 32 != 0;
  if constexpr (kZeroesTail)
    for (int i = threadIdx.x; i < 2 * kTilePixels; i += kThreads)
      *reinterpret_cast<uint4*>(&shared.middle[i / 2][32 * (kSteps - 1) + i % 2 * 16]) = {};

  char* const first_result =
      &shared.middle[sweep.top * kTileWidth + sweep.left][sweep.filter * kMiddleElementBytes];
  const auto keep = [&](int plane, int row, int column, const float(&sources)[4]) {
    const bool exists = (Sweep::kLivePlanes == 1 || plane >= 0) &&
                        sweep.block.top + sweep.top + row < Shape::kWindow.output.h &&
                        sweep.block.left + sweep.left + column < Shape::kWindow.output.w;
    Run<4> run = apply_inner<Middle>(arguments, sources, entries,
                                     exists ? Shape::kFilters - sweep.filter : 0);
    if constexpr (kZeroesTail && Shape::kFilters % 4 != 0) {
#pragma unroll
      for (int i = 1; i < 4; ++i) {
        const int byte = i * kMiddleElementBytes;
        if (sweep.filter + i >= Shape::kFilters) run.words[byte / 4] &= (1u << byte % 4 * 8) - 1;
      }
    }
    store_words<4 * kMiddleElementBytes, 4 * kMiddleElementBytes>(
        first_result + (row * kTileWidth + column) * kMiddlePitch, run.words);
  };
  sweep.run(keep, [&](int plane) {
    if (Sweep::kLivePlanes > 1 && plane < 0) return;
    __syncthreads();
#pragma unroll 1
    for (unsigned task = threadIdx.x / 32; task < kPixelGroups * kBlockTiles; task += kThreads / 32)
      project(arguments, shared, sweep.block.output_corner(plane), task / kBlockTiles,
              task % kBlockTiles);
  });
}
