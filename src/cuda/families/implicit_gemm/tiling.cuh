// A convolution as a matrix product: a tile is consecutive output pixels, and the copy engine
// gathers the input pixels under each tap. Takes any stride and dilation, and wastes no rows on
// small images.
#pragma once

#include "device/hopper/pipeline.cuh"

/// What both orders of tiles share. A stage holds the pixels under one tap.
template <class Config>
struct TapTiling {
  static constexpr Window kWindow = Config::kWindow;
  static constexpr int kTileRows = kRowsOfTile<Config>;
  static constexpr int kLoads = volume(kWindow.kernel) * Config::kChunks, kLoadRows = kTileRows;
  static constexpr int kTapsPerLoad = 1, kGroupRows = 8;

  static INLINE int first_row(int fragment) { return 64 * fragment; }
  static constexpr int tap_row(int) { return 0; }
};

/// In the order of the pixels, across rows, planes and samples.
template <class Config>
struct GatheredTiling : TapTiling<Config> {
  static constexpr Window kWindow = Config::kWindow;
  static constexpr int kTileRows = kRowsOfTile<Config>;
  static constexpr bool kConsecutive = false;

  static INLINE int count(int samples) {
    return ceil_div(samples * volume(kWindow.output), kTileRows);
  }

  int first_pixel;
  Position corner;

  INLINE explicit GatheredTiling(int tile)
      : first_pixel(tile * kTileRows),
        corner(tap_position(kWindow, position_of(first_pixel, kWindow.output), 0)) {}

  INLINE void load(void* stage, const Arguments& arguments, unsigned index,
                   Barrier& arrived) const {
    load_from(arguments.input_map, stage, index, arrived);
  }

  INLINE void load_from(const TensorMap& map, void* stage, unsigned index, Barrier& arrived) const {
    const int channel = channel_of_load<Config>(index);
    if constexpr (Config::kInputIsMatrix) {
      copy_matrix_rows(stage, map, channel, first_pixel, arrived);
    } else {
      const Position tap = position_of(index / Config::kChunks, kWindow.kernel);
      const Spatial offset{tap.d * kWindow.dilation.d, tap.h * kWindow.dilation.h,
                           tap.w * kWindow.dilation.w};
      copy_im2col<Config::kHasDepth>(stage, map, channel, corner, offset, arrived);
    }
  }

  INLINE int pixel(int row, int samples) const {
    return first_pixel + row < samples * volume(kWindow.output) ? first_pixel + row : -1;
  }
};

/// For a window that runs only through the depth, with each plane seen as one row. A block follows
/// the same pixels from plane to plane, so a plane that two tiles share is still in L2 for the
/// second. Two blocks would drift too far apart for that.
template <class Config>
struct ColumnTiling : TapTiling<Config> {
  static constexpr Window kWindow = Config::kWindow;
  static constexpr int kTileRows = kRowsOfTile<Config>;
  static constexpr bool kConsecutive = true;
  static constexpr int kPlaneTiles = ceil_div(kWindow.output.w, kTileRows);

  static INLINE int count(int samples) { return samples * kPlaneTiles * kWindow.output.d; }

  Position origin;

  INLINE explicit ColumnTiling(unsigned tile)
      : origin{int(tile / kWindow.output.d / kPlaneTiles), int(tile % kWindow.output.d), 0,
               int(tile / kWindow.output.d % kPlaneTiles * kTileRows)} {}

  INLINE void load(void* stage, const Arguments& arguments, unsigned index,
                   Barrier& arrived) const {
    copy_box(stage, arguments.input_map, channel_of_load<Config>(index),
             tap_position(kWindow, origin, index / Config::kChunks), arrived);
  }

  INLINE int pixel(int row, int samples) const {
    const bool inside = origin.sample < samples && origin.w + row < kWindow.output.w;
    return inside ? pixel_at(origin, kWindow.output) + row : -1;
  }
};

template <class Config>
using TilingOf =
    typename Choose<Config::kByColumns, ColumnTiling<Config>, GatheredTiling<Config>>::Result;
