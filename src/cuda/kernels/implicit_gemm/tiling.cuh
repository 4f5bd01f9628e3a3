// A convolution as a matrix product: a tile is consecutive output pixels, and the copy engine
// gathers the input pixels under each tap. Takes any stride and dilation, and wastes no rows on
// small images.
#pragma once

#include "hopper/pipeline.cuh"

struct GatheredTiling {
  static constexpr int kLoads = volume(kWindow.kernel) * kChunks, kLoadRows = kTileRows;
  static constexpr int kTapsPerLoad = 1, kGroupRows = 8;

  static INLINE int count(int samples) {
    return ceil_div(samples * volume(kWindow.output), kTileRows);
  }
  static INLINE int first_row(int fragment) { return 64 * fragment; }
  static constexpr int tap_row(int) { return 0; }

  int first_pixel;
  Position corner;

  INLINE explicit GatheredTiling(int tile)
      : first_pixel(tile * kTileRows),
        corner(tap_position(kWindow, position_of(first_pixel, kWindow.output), 0)) {}

  INLINE void load(void* stage, const TensorMap& map, unsigned index, Barrier& arrived) const {
    const int channel = channel_of_load(index);
    if constexpr (kInputIsMatrix) {
      copy_matrix_rows(stage, map, channel, first_pixel, arrived);
    } else {
      const Position tap = position_of(index / kChunks, kWindow.kernel);
      const Spatial offset{tap.d * kWindow.dilation.d, tap.h * kWindow.dilation.h,
                           tap.w * kWindow.dilation.w};
      copy_im2col<kHasDepth>(stage, map, channel, corner, offset, arrived);
    }
  }

  INLINE int pixel(int row, int samples) const {
    return first_pixel + row < samples * volume(kWindow.output) ? first_pixel + row : -1;
  }
};

using LayerTiling = GatheredTiling;
