// A tile of one input plane is loaded once with its halo, and every tap of the plane is that same
// tile at another start address. The input then crosses L2 once instead of once per tap.
#pragma once

#include "device/hopper/pipeline.cuh"

/// What both shapes of tile share. A stage holds rows of kPitch pixels.
template <class Config>
struct HaloTiling {
  static constexpr Window kWindow = Config::kWindow;
  static constexpr int kLoads = kWindow.kernel.d * Config::kChunks, kLoadRows = Config::kHaloPixels;
  static constexpr int kTapsPerLoad = kWindow.kernel.h * kWindow.kernel.w;
  static constexpr bool kConsecutive = false;

  static constexpr int tap_row(int tap) {
    return tap / kWindow.kernel.w * kWindow.dilation.h * Config::kPitch +
           tap % kWindow.kernel.w * kWindow.dilation.w;
  }

  static INLINE int pixel_if_inside(Position at, int samples) {
    const bool inside = at.sample < samples && at.h < kWindow.output.h && at.w < kWindow.output.w;
    return inside ? pixel_at(at, kWindow.output) : -1;
  }
};

/// A stretch of the padded batch, read as one long line. One row's right padding is the next row's
/// left, and likewise between planes, so that even a 14x14 image wastes only 13% of the products.
template <class Config>
struct StripTiling : HaloTiling<Config> {
  static constexpr Window kWindow = Config::kWindow;
  static constexpr int kTileRows = kRowsOfTile<Config>;
  static constexpr int kGroupRows = 8;

  static INLINE Spatial padded() {
    return {kWindow.output.d, Config::kPaddedHeight, Config::kPitch};
  }
  static INLINE int count(int samples) {
    // The padding after the last output needs no tile.
    const Position last{samples - 1, kWindow.output.d - 1, kWindow.output.h - 1,
                        kWindow.output.w - 1};
    return pixel_at(last, padded()) / kTileRows + 1;
  }
  static INLINE int first_row(int fragment) { return 64 * fragment; }

  int start;
  Position corner;

  INLINE explicit StripTiling(int tile)
      : start(tile * kTileRows), corner(tap_position(kWindow, position_of(start, padded()), 0)) {}

  INLINE void load(void* stage, const Arguments& arguments, unsigned index,
                   Barrier& arrived) const {
    const Spatial offset{int(index / Config::kChunks) * kWindow.dilation.d, 0, 0};
    copy_im2col<Config::kHasDepth>(stage, arguments.input_map, channel_of_load<Config>(index),
                                   corner, offset, arrived);
  }

  INLINE int pixel(int row, int samples) const {
    return this->pixel_if_inside(position_of(start + row, padded()), samples);
  }
};

/// A rectangle of 8x8 patches, one per fragment: the smallest halo on a wide image.
template <class Config>
struct PatchTiling : HaloTiling<Config> {
  static constexpr Window kWindow = Config::kWindow;
  static constexpr int kTileRows = kRowsOfTile<Config>;
  static constexpr int kGroupRows = Config::kPitch;
  static constexpr int kWidth = 8 * Config::kPatchesAcross, kHeight = kTileRows / kWidth;

  static INLINE int count(int samples) { return samples * volume(Config::kTiles); }
  static INLINE int first_row(unsigned fragment) {
    return fragment / Config::kPatchesAcross * 8 * Config::kPitch +
           fragment % Config::kPatchesAcross * 8;
  }

  Position origin;

  INLINE explicit PatchTiling(int tile) : origin(position_of(tile, Config::kTiles)) {
    origin.h *= kHeight;
    origin.w *= kWidth;
  }

  INLINE void load(void* stage, const Arguments& arguments, unsigned index,
                   Barrier& arrived) const {
    const Position corner =
        tap_position(kWindow, origin, index / Config::kChunks * this->kTapsPerLoad);
    copy_box(stage, arguments.input_map, channel_of_load<Config>(index), corner, arrived);
  }

  INLINE int pixel(unsigned row, int samples) const {
    const unsigned patch = row / 64;
    return this->pixel_if_inside(
        {origin.sample, origin.d, origin.h + int(patch / Config::kPatchesAcross * 8 + row / 8 % 8),
         origin.w + int(patch % Config::kPatchesAcross * 8 + row % 8)},
        samples);
  }
};

template <class Config>
using TilingOf = typename Choose<Config::kStrips, StripTiling<Config>, PatchTiling<Config>>::Result;
