// A convolution as a matrix product, for GPUs without a copy engine. The mma and cuda_cores
// families share it, and differ only in their Products.
//
// A block makes kTileRows consecutive output pixels by kBlockTiles tiles of filters; each warp has
// kFragments * 16 of the pixels and one tile. The window is split in two. The taps of kGathered are
// fetched from memory, each into its own part of the rows. Along the inner axes that keep their
// size, a pixel's next tap is its neighbour's input, so the taps of kShifted read the same stage
// some rows further on, or zeros where they lie in the padding.
#pragma once

#include "device/tiled/stages.cuh"

constexpr int kFilterBlocks = ceil_div(kFilterTiles, kBlockTiles);

struct Shared {
  char zeros[128];  ///< As wide as all banks, so that a lane can stay in its own.
  Stage stages[kStages];
  TileTables tables[kBlockTiles];
};
static_assert(sizeof(Shared) <= kSharedBytes);

/// A warp's share of the block's tile.
class WarpTile {
 public:
  INLINE WarpTile(int first_pixel, int pixels, int filter_block)
      : filter_tile_(filter_block * kBlockTiles + block_tile_) {
#pragma unroll
    for (int i = 0; i < kReadRows; ++i)
      places_[i] = Shifted::Place(first_pixel + first_read_row_ + i * Products::kRowStep);
#pragma unroll
    for (int row = 0; row < 2 * kFragments; ++row) {
      const int pixel = first_pixel + first_row_ + 8 * row + threadIdx.x % 32 / 4;
      const bool has_filters = kFilterTiles % kBlockTiles == 0 || filter_tile_ < kFilterTiles;
      fragments_[row / 2].pixels[row % 2] = has_filters && pixel < pixels ? pixel : -1;
    }
  }

  /// The products hide these loads; the other fragments' operands would not fit the registers.
  INLINE void load_first_operands(const Arguments& arguments) {
#pragma unroll
    for (int f = 0; f < kEarlyFragments; ++f) fragments_[f].load_operands(arguments, filter_tile_);
  }

  INLINE void multiply(const Shared& shared, unsigned stage) {
    constexpr int kRowStepBytes = Products::kRowStep * kChunkBytes;
    // A step on the CUDA cores is a thousand instructions.
#pragma unroll(kOnTensorCores ? Shifted::kCount : 1)
    for (int index = 0; index < Shifted::kCount; ++index) {
      const Shifted::Tap tap(index);
      const int row = swizzled((first_read_row_ + tap.distance) * kChunkBytes);
      int starts[kReadRows];  // Bytes after the start of `shared`, less i * kRowStepBytes.
#pragma unroll
      for (int i = 0; i < kReadRows; ++i)
        starts[i] = places_[i].has_input_under(tap)
                        ? int(sizeof(shared.zeros) + stage * sizeof(Stage)) + row
                        : (row & 127) - i * kRowStepBytes;
#pragma unroll(kOnTensorCores ? kSteps : 1)
      for (int step = 0; step < kSteps; ++step) {
        const auto address = [&](int i, int byte) {
          const int offset = (starts[i] ^ (32 * step + byte)) + i * kRowStepBytes;
          return reinterpret_cast<const char*>(&shared) + offset;
        };
        Products::add(fragments_, address, shared.stages[stage].weights[block_tile_][index][step]);
      }
    }
  }

  INLINE void finish(const Arguments& arguments, const Shared& shared) {
    if (kFilterTiles % kBlockTiles != 0 && filter_tile_ >= kFilterTiles) return;
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      if (f + kEarlyFragments < kFragments)
        fragments_[f + kEarlyFragments].load_operands(arguments, filter_tile_);
      fragments_[f].finish(arguments, shared.tables[block_tile_], filter_tile_);
    }
  }

 private:
  static constexpr int kReadRows = 16 * kFragments / Products::kRowStep;

  const int block_tile_ = threadIdx.x / 32 % kBlockTiles;
  const int first_row_ = threadIdx.x / 32 / kBlockTiles * (16 * kFragments);
  const int first_read_row_ = first_row_ + Products::first_row();
  const int filter_tile_;
  Shifted::Place places_[kReadRows];
  Fragments<1> fragments_[kFragments] = {};
};

INLINE void convolve_tile(const Arguments& arguments) {
  extern __shared__ __align__(128) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  // The blocks that read the same pixels are neighbours, and find them in L2.
  const int filter_block = blockIdx.x % kFilterBlocks;
  const int first_pixel = blockIdx.x / kFilterBlocks * kTileRows;
  const int pixels = arguments.samples * volume(kSumsSize);

  // Both are complete with the first stage.
  if (Shifted::kCount > 1 && threadIdx.x < 32)
    reinterpret_cast<int*>(shared.zeros)[threadIdx.x] = 0;
  copy_together<kThreads>(shared.tables,
                          arguments.tables + filter_block * kBlockTiles * (TileTables::kBytes / 4),
                          kBlockTiles * TileTables::kBytes);

  StageLoader loader(arguments, shared.stages, first_pixel, pixels, filter_block);
  await_previous_kernel();
#pragma unroll 1
  for (int load = 0; load < StageLoader::kAhead; ++load) loader.start(load);
  WarpTile mine(first_pixel, pixels, filter_block);
  mine.load_first_operands(arguments);
#pragma unroll 1
  for (unsigned load = 0; load < kLoads; ++load) {
    loader.finish(load);
    loader.start(load + StageLoader::kAhead);
    mine.multiply(shared, load % kStages);
  }
  mine.finish(arguments, shared);
}
