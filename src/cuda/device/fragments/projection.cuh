// A 1x1 convolution of pixels that a block has left in shared memory, on either kind of cores. The
// block holds kTiles tiles of its filters, and a pixel has kSteps steps of 32 bytes.
#pragma once

#include "device/fragments/products.cuh"

/// Lies in shared memory.
template <class Config, int kSteps, int kTiles>
struct Projection {
  using Products = ProductsOf<Config>;
  using Tables = TileTables<Config>;

  typename Products::Weights weights[kTiles][kSteps];
  Tables tables[kTiles];

  /// Starts the copies of the `share`th kTiles tiles.
  template <int kThreads>
  INLINE void load(const Arguments& arguments, const char* all_weights, unsigned share) {
    copy_together<kThreads>(weights, all_weights + share * sizeof(weights), sizeof(weights));
    copy_together<kThreads>(tables, arguments.tables + share * kTiles * Tables::kBytes / 4,
                            kTiles * Tables::kBytes);
  }

  /// A warp's 16 rows through one of the block's tiles. `pixels` are the thread's two, or -1.
  /// `store` is optional, and as for Fragments::finish().
  template <int kPitch>
  INLINE void run(const Arguments& arguments, const char* rows, const int (&pixels)[2],
                  unsigned share, int tile, auto... store) const {
    const int filter_tile = share * kTiles + tile;
    Fragments<Config, 1> fragments[1] = {};
    Fragments<Config, 1>& mine = fragments[0];
    mine.pixels[0] = pixels[0], mine.pixels[1] = pixels[1];
    mine.load_operands(arguments, filter_tile);

    const char* row = rows + Products::first_row() * kPitch;
#pragma unroll(Config::kOnTensorCores ? 6 : 2)
    for (int step = 0; step < kSteps; ++step) {
      const auto address = [&](int i, int byte) {
        return row + byte + (i * Products::kRowStep * kPitch + 32 * step);
      };
      Products::add(fragments, address, weights[tile][step]);
    }
    mine.finish(arguments, tables[tile], filter_tile, store...);
  }
};
