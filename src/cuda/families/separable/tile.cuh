// A block's tile of one plane, as the left side of 1x1 convolutions.
#pragma once

#include "device/fragments/projection.cuh"
#include "device/sweep/sweep.cuh"

using Shape = SweepShape<Depthwise>;

constexpr int kThreads = Shape::kThreads, kTileHeight = Shape::kTileHeight,
              kTileWidth = Shape::kTileWidth;
constexpr int kTilePixels = kTileHeight * kTileWidth, kPixelGroups = ceil_div(kTilePixels, 16);

/// The tile's pixels in shared memory.
template <int kChannels, Type kType>
struct TileRows {
  static constexpr int kBytes = kChannels * size_of(kType), kSteps = ceil_div(kBytes, 32);
  /// An odd multiple of 16, so that the eight rows of a matrix lie in different banks.
  static constexpr int kPitch = 32 * kSteps + 16;
  /// Channels past the last have zero weights, but a stray NaN would survive that.
  static constexpr bool kZeroesTail = !is_code(kType) && kBytes % 32 != 0;

  char of[16 * kPixelGroups][kPitch];

  INLINE void zero_tail() {
    if constexpr (kZeroesTail)
      for (int i = threadIdx.x; i < 2 * kTilePixels; i += kThreads)
        *reinterpret_cast<uint4*>(&of[i / 2][32 * (kSteps - 1) + i % 2 * 16]) = {};
  }

  /// Stores the run that starts at `channel` there.
  template <int kCount>
  static INLINE void put(char* place, int channel, Run<kCount> run) {
    constexpr int kRunBytes = kCount * size_of(kType);
    if constexpr (kZeroesTail && kChannels % kCount != 0) {
      const int bytes = (kChannels - channel) * size_of(kType);
#pragma unroll
      for (int word = 0; word < kRunBytes / 4; ++word)
        run.words[word] &= __funnelshift_lc(~0u, 0, 8 * max(bytes - 4 * word, 0));
    }
    store_words<kRunBytes, smaller(kRunBytes, 16)>(place, run.words);
  }
};

using MiddleRows = TileRows<Shape::kFilters, Epilogue<0>::kType>;

/// Has each warp call `task(group, tile, pixels)` for its share of the groups of 16 pixels, by the
/// block's kTiles tiles of filters. `pixels` are the thread's two, or -1.
template <class Config, int kTiles, class Task>
INLINE void for_each_task(Position corner, unsigned share, Task task) {
#pragma unroll 1
  for (unsigned i = threadIdx.x / 32; i < kPixelGroups * kTiles; i += kThreads / 32) {
    const int group = i / kTiles, tile = i % kTiles;
    if (int(share * kTiles + tile) >= Config::kFilterTiles) continue;
    int pixels[2];
#pragma unroll
    for (int row = 0; row < 2; ++row) {
      const unsigned place = 16 * group + 8 * row + threadIdx.x % 32 / 4;
      const Position at{corner.sample, corner.d, corner.h + int(place / kTileWidth),
                        corner.w + int(place % kTileWidth)};
      const bool exists =
          (kTilePixels % 16 == 0 || place < kTilePixels) &&
          (is_always_multiple(Config::kSumsSize.h, kTileHeight) || at.h < Config::kSumsSize.h) &&
          (is_always_multiple(Config::kSumsSize.w, kTileWidth) || at.w < Config::kSumsSize.w);
      const int pixel = pixel_at(at, Config::kSumsSize);
      __builtin_assume(pixel >= 0);
      pixels[row] = exists ? pixel : -1;
    }
    task(group, tile, pixels);
  }
}
