// Two 1x1 convolutions after the depthwise one. Every block has all filters of the first, and
// kLinkTiles tiles of the second's.
#pragma once

#include "families/separable/tile.cuh"

/// Lies in shared memory.
struct Tail {
  using LinkedRows = TileRows<Epilogue<1>::kChannels, Epilogue<1>::kOutputs[kLinkedOutput].type>;

  Projection<Product, MiddleRows::kSteps, kBlockTiles> first;
  Projection<Link, LinkedRows::kSteps, kLinkTiles> second;
  LinkedRows linked;

  /// The second one's constants follow the first one's.
  static INLINE Arguments for_second(Arguments arguments) {
    constexpr int kColumns = kBlockTiles * Product::kTileFilters;
    arguments.tables += Product::kTableCount * kColumns;
    arguments.corrections += Product::kHasZeroPoint ? kColumns : 0;
    return arguments;
  }

  INLINE void load(const Arguments& arguments, const char* weights) {
    first.load<kThreads>(arguments, weights, 0);
    second.load<kThreads>(for_second(arguments), weights + sizeof(first.weights), blockIdx.y);
    linked.zero_tail();
  }

  INLINE void run(const Arguments& arguments, const MiddleRows& rows, Position corner) {
    for_each_task<Product, kBlockTiles>(corner, 0, [&](int group, int tile, auto& pixels) {
      const auto keep = [&](int row, int, int channel, const auto& outputs) {
        char* pixel = linked.of[16 * group + 8 * row + threadIdx.x % 32 / 4];
        if (channel < Epilogue<1>::kChannels)
          LinkedRows::put(pixel + channel * (LinkedRows::kBytes / Epilogue<1>::kChannels), channel,
                          outputs.of[kLinkedOutput]);
        if (blockIdx.y == 0) outputs.store(arguments, pixels[row], channel);
      };
      first.run<MiddleRows::kPitch>(arguments, rows.of[16 * group], pixels, 0, tile, keep);
    });
    __syncthreads();
    for_each_task<Link, kLinkTiles>(corner, blockIdx.y, [&](int group, int tile, auto& pixels) {
      second.run<LinkedRows::kPitch>(for_second(arguments), linked.of[16 * group], pixels,
                                     blockIdx.y, tile);
    });
  }
};
