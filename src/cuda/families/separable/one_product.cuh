// The 1x1 convolution after the depthwise one. A block has kBlockTiles tiles of its filters.
#pragma once

#include "families/separable/tile.cuh"

/// Lies in shared memory.
struct Tail {
  Projection<Product, MiddleRows::kSteps, kBlockTiles> projection;

  INLINE void load(const Arguments& arguments, const char* weights) {
    projection.load<kThreads>(arguments, weights, blockIdx.y);
  }

  INLINE void run(const Arguments& arguments, const MiddleRows& rows, Position corner) {
    for_each_task<Product, kBlockTiles>(corner, blockIdx.y, [&](int group, int tile, auto& pixels) {
      projection.run<MiddleRows::kPitch>(arguments, rows.of[16 * group], pixels, blockIdx.y, tile);
    });
  }
};
