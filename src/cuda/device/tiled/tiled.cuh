// A convolution as a matrix product, for GPUs without a copy engine. The mma and cuda_cores
// families share it, and differ only in their Products.
//
// A block makes kTileRows consecutive output pixels by kBlockTiles tiles of filters; each warp has
// kFragments * 16 of the pixels and one tile. The window is split in two. The taps of kGathered are
// fetched from memory, each into its own part of the rows. Along the inner axes that keep their
// size, a pixel's next tap is its neighbour's input, so the taps of kShifted read the same stage
// some rows further on, or zeros where they lie in the padding.
//
// A block has one tile, unless it gathers moments: then it walks over several.
#pragma once

#include "device/fragments/moments.cuh"
#include "device/tiled/stages.cuh"

template <class Config>
using TileMoments = Moments<Config, Config::kWarpRows * Config::kBlockTiles, Config::kBlockTiles>;

template <class Config>
struct TileMemory {
  char zeros[128];  ///< As wide as all banks, so that a lane can stay in its own.
  SharedStage<Config> stages[Config::kStages];
  TileTables<Config> tables[Config::kBlockTiles];
  [[no_unique_address]] typename TileMoments<Config>::Shared moments;
};

/// A warp's share of the block's tile.
template <class Config>
class WarpTile {
  using Shared = TileMemory<Config>;
  using Stage = SharedStage<Config>;
  using Products = ProductsOf<Config>;
  using Shifted = Taps<Config::kShifted>;
  static constexpr int kFragments = Config::kFragments, kBlockTiles = Config::kBlockTiles;
  static constexpr int kChunkBytes = Config::kChunkBytes, kSteps = Stage::kSteps;

 public:
  INLINE WarpTile(int first_pixel, int pixels, int filter_block)
      : filter_tile_(filter_block * kBlockTiles + block_tile_) {
#pragma unroll
    for (int i = 0; i < kReadRows; ++i)
      places_[i] = typename Shifted::Place(first_pixel + first_read_row_ + i * Products::kRowStep);
#pragma unroll
    for (int row = 0; row < 2 * kFragments; ++row) {
      const int pixel = first_pixel + first_row_ + 8 * row + threadIdx.x % 32 / 4;
      const bool has_filters =
          Config::kFilterTiles % kBlockTiles == 0 || filter_tile_ < Config::kFilterTiles;
      fragments_[row / 2].pixels[row % 2] = has_filters && pixel < pixels ? pixel : -1;
    }
  }

  /// The products hide these loads; the other fragments' operands would not fit the registers.
  INLINE void load_first_operands(const Arguments& arguments) {
#pragma unroll
    for (int f = 0; f < Config::kEarlyFragments; ++f)
      fragments_[f].load_operands(arguments, filter_tile_);
  }

  INLINE void multiply(const Shared& shared, unsigned stage) {
    constexpr int kRowStepBytes = Products::kRowStep * kChunkBytes;
    // A step on the CUDA cores is a thousand instructions.
#pragma unroll(Config::kOnTensorCores ? Shifted::kCount : 1)
    for (int index = 0; index < Shifted::kCount; ++index) {
      const typename Shifted::Tap tap(index);
      const int row = swizzled<kChunkBytes>((first_read_row_ + tap.distance) * kChunkBytes);
      int starts[kReadRows];  // Bytes after the start of `shared`, less i * kRowStepBytes.
#pragma unroll
      for (int i = 0; i < kReadRows; ++i)
        starts[i] = places_[i].has_input_under(tap)
                        ? int(sizeof(shared.zeros) + stage * sizeof(Stage)) + row
                        : (row & 127) - i * kRowStepBytes;
#pragma unroll(Config::kOnTensorCores ? kSteps : 1)
      for (int step = 0; step < kSteps; ++step) {
        const auto address = [&](int i, int byte) {
          const int offset = (starts[i] ^ (32 * step + byte)) + i * kRowStepBytes;
          return reinterpret_cast<const char*>(&shared) + offset;
        };
        Products::add(fragments_, address, shared.stages[stage].weights[block_tile_][index][step]);
      }
    }
  }

  INLINE void finish(const Arguments& arguments, const Shared& shared,
                     TileMoments<Config>& moments) {
    if (Config::kFilterTiles % kBlockTiles != 0 && filter_tile_ >= Config::kFilterTiles) return;
#pragma unroll
    for (int f = 0; f < kFragments; ++f) {
      if (f + Config::kEarlyFragments < kFragments)
        fragments_[f + Config::kEarlyFragments].load_operands(arguments, filter_tile_);
      fragments_[f].finish(arguments, shared.tables[block_tile_], filter_tile_,
                           [&](int row, int span, int channel, const auto& outputs) {
                             outputs.store(arguments, fragments_[f].pixels[row], channel);
                             moments.add(span, outputs);
                           });
    }
  }

 private:
  static constexpr int kReadRows = 16 * kFragments / Products::kRowStep;

  const int block_tile_ = threadIdx.x / 32 % kBlockTiles;
  const int first_row_ = threadIdx.x / 32 / kBlockTiles * (16 * kFragments);
  const int first_read_row_ = first_row_ + Products::first_row();
  const int filter_tile_;
  typename Shifted::Place places_[kReadRows];
  Fragments<Config, 1> fragments_[kFragments] = {};
};

template <class Config>
INLINE void convolve_tile(const Arguments& arguments, TileMemory<Config>& shared, int first_pixel,
                          int filter_block, TileMoments<Config>& moments) {
  using Loader = StageLoader<Config>;
  const int pixels = arguments.samples * volume(Config::kSumsSize);
  Loader loader(arguments, shared.stages, first_pixel, pixels, filter_block);
  await_previous_kernel();
#pragma unroll 1
  for (int load = 0; load < Loader::kAhead; ++load) loader.start(load);
  WarpTile<Config> mine(first_pixel, pixels, filter_block);
  mine.load_first_operands(arguments);
#pragma unroll 1
  for (unsigned load = 0; load < Config::kLoads; ++load) {
    loader.finish(load);
    loader.start(load + Loader::kAhead);
    mine.multiply(shared, load % Config::kStages);
  }
  mine.finish(arguments, shared, moments);
}

template <class Config>
INLINE void convolve_tiles(const Arguments& arguments) {
  using Shared = TileMemory<Config>;
  using Loader = StageLoader<Config>;
  constexpr int kBlockTiles = Config::kBlockTiles, kTableBytes = TileTables<Config>::kBytes;
  constexpr int kFilterBlocks = ceil_div(Config::kFilterTiles, kBlockTiles);
  constexpr int kTileRows = SharedStage<Config>::kTileRows;
  static_assert(sizeof(Shared) <= Config::kSharedBytes);
  extern __shared__ __align__(128) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  // The blocks that read the same pixels are neighbours, and find them in L2.
  const int filter_block = blockIdx.x % kFilterBlocks;
  const int block = blockIdx.x / kFilterBlocks, blocks = gridDim.x / kFilterBlocks;

  // Both are complete with the first stage.
  if (volume(Config::kShifted.kernel) > 1 && threadIdx.x < 32)
    reinterpret_cast<int*>(shared.zeros)[threadIdx.x] = 0;
  copy_together<Loader::kThreads>(shared.tables,
                                  arguments.tables + filter_block * kBlockTiles * (kTableBytes / 4),
                                  kBlockTiles * kTableBytes);

  TileMoments<Config> moments(shared.moments, block, blocks);
  if constexpr (Config::kGathersMoments) {
    constexpr int kTilesOfSample = volume(Config::kSumsSize) / kTileRows;
    await_previous_kernel();
#pragma unroll 1
    for (int tile = block; tile < arguments.samples * kTilesOfSample; tile += blocks) {
      moments.close_before(tile / kTilesOfSample, arguments, filter_block);
      convolve_tile(arguments, shared, tile * kTileRows, filter_block, moments);
      __syncthreads();
    }
    moments.close_before(arguments.samples, arguments, filter_block);
  } else {
    convolve_tile(arguments, shared, block * kTileRows, filter_block, moments);
  }
}
