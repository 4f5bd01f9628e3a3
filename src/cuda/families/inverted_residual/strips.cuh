// Which pixels a block of inverted_residual.cuh has, and which of them each lane.
//
// The four lanes of a quad hold four strips of kColumns input pixels, side by side. They lie in one
// sample, or in kSamples narrow ones. The block goes down the strips in chunks of kChunkRows rows.
// A slot is a pixel's place in a chunk, in the order of the tensor cores' columns.
#pragma once

#include "device/common/types.cuh"

/// Its row in the chunk, its lane in the quad and its column in that lane's strip.
template <int kStripColumns>
struct Slot {
  int row, lane, column;

  INLINE explicit Slot(unsigned slot) : lane(slot % 8 / 2) {
    const unsigned in_strip = slot / 8 * 2 + slot % 2;
    row = in_strip / kStripColumns, column = in_strip % kStripColumns;
  }
};

template <class Config>
struct Strips {
  static constexpr Window kWindow = Config::kWindow;
  static constexpr Spatial kStride = kWindow.stride;
  static constexpr int kColumns = Config::kColumns, kOutputColumns = kColumns / kStride.w;
  static constexpr int kSampleLanes = 4 / Config::kSamples;
  static constexpr int kInputSlots = 4 * kColumns * Config::kChunkRows;
  static constexpr int kOutputSlots = kInputSlots / (kStride.h * kStride.w);
  static constexpr Spatial kTiles{1, ceil_div(kWindow.output.h, Config::kTileHeight),
                                  ceil_div(kWindow.output.w, Config::kTileWidth)};

  /// Rows of padding that come before the first chunk. Other tiles have pixels there.
  static constexpr int kLeadingRows = kTiles.h == 1 ? kWindow.pad_before.h : 0;
  static constexpr int kChunks = ceil_div(
      (Config::kTileHeight - 1) * kStride.h + kWindow.kernel.h - kLeadingRows, Config::kChunkRows);
  /// The row of a chunk that first completes a window, and which row of the tile that gives.
  static constexpr int kFirstClosingRow =
      ((kWindow.kernel.h - 1 - kLeadingRows) % kStride.h + kStride.h) % kStride.h;
  static constexpr int kFirstOutputRow =
      (kLeadingRows + kFirstClosingRow - (kWindow.kernel.h - 1)) / kStride.h;
  static_assert(kFirstOutputRow <= 0);

  const int samples;
  const Position tile = position_of(blockIdx.x, kTiles);
  const int top = kTiles.h > 1 ? tile.h* Config::kTileHeight : 0;
  /// The strips start kHaloColumns outputs before this.
  const int left = kTiles.w > 1 ? tile.w* Config::kTileWidth : 0;

  INLINE int sample_of(int lane) const {
    return tile.sample * Config::kSamples + unsigned(lane) / kSampleLanes;
  }

  INLINE int input_row(int chunk, int row) const {
    return top * kStride.h - kWindow.pad_before.h + kLeadingRows + chunk * Config::kChunkRows + row;
  }

  INLINE int input_column(int lane, int column) const {
    return (left - Config::kHaloColumns) * kStride.w + unsigned(lane) % kSampleLanes * kColumns +
           column;
  }

  /// Counted from the top of the tile.
  static INLINE int output_row(int chunk, int row) {
    return kFirstOutputRow + chunk * (Config::kChunkRows / kStride.h) + row;
  }

  INLINE bool has_output_row(int chunk, int row) const {
    return unsigned(output_row(chunk, row)) < min(Config::kTileHeight, kWindow.output.h - top);
  }

  static INLINE int output_column(int lane, int column) {
    return unsigned(lane) % kSampleLanes * kOutputColumns + column - Config::kHaloColumns;
  }

  INLINE bool has_output_column(int lane, int column) const {
    return unsigned(output_column(lane, column)) <
               min(Config::kTileWidth, kWindow.output.w - left) &&
           (Config::kSamples == 1 || sample_of(lane) < samples);
  }

  /// Its number in the batch, or -1.
  INLINE int output_pixel(int chunk, unsigned index) const {
    const Slot<kOutputColumns> slot(index);
    const Position at{sample_of(slot.lane), 0, top + output_row(chunk, slot.row),
                      left + output_column(slot.lane, slot.column)};
    return index < kOutputSlots && has_output_row(chunk, slot.row) &&
                   has_output_column(slot.lane, slot.column)
               ? pixel_at(at, kWindow.output)
               : -1;
  }
};
