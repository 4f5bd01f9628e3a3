// Brings a block's part of each input plane into shared memory.
//
// Rows of the caller's tensor may start at any element, but copies move aligned pieces of 16 bytes.
// Rows of a stage lie kPitch bytes apart, which equals their distance in the tensor modulo 16. A
// plane thus keeps its misalignment, and its elements lie at constant offsets from its first.
#pragma once

#include "device/common/copies.cuh"
#include "device/common/runs.cuh"

using Element = BitsOf<kInput.type>;
constexpr int kElementBytes = sizeof(Element);
constexpr i64 kRowStride = kInput.height_stride * kElementBytes;

/// Four bytes of real zeros, as the input holds them.
constexpr unsigned kPadding = is_code(kInput.type) ? (kInputZeroPoint & 0xff) * 0x01010101u : 0;

/// The input under a block's tile, less the columns that are padding. Planes count from its corner.
struct Planes {
  const char* origin;  ///< Of the first row of plane 0, even if that is padding.
  int first_plane, first_row, first_column;
  int row_bytes;
  int count;

  INLINE Planes(const void* input, int channel, Position corner, int planes)
      : first_plane(corner.d),
        first_row(corner.h),
        first_column(max(corner.w, 0)),
        row_bytes((min(corner.w + kStageColumns, kWindow.input.w) - first_column) * kElementBytes),
        count(planes) {
    const i64 offset = channel * kInput.channel_stride +
                       offset_of<kInput>(Position{corner.sample, corner.d, corner.h, first_column});
    origin = static_cast<const char*>(input) + offset * kElementBytes;
  }

  INLINE bool has(int plane) const {
    return plane < count && unsigned(first_plane + plane) < kWindow.input.d;
  }

  INLINE const char* start(int plane) const {
    return origin + plane * (kInput.depth_stride * kElementBytes);
  }

  /// Where in its stage a plane's first element lies.
  INLINE int shift(int plane) const { return reinterpret_cast<u64>(start(plane)) % 16; }

  INLINE void load(int plane, char* stage) const {
    constexpr int kPieces = kStageRows * kRowPieces;
    const int plane_shift = shift(plane);
    const char* aligned = start(plane) - plane_shift;
#pragma unroll
    for (int first = 0; first < kPieces; first += kThreads) {
      const int piece = first + threadIdx.x;
      if (first + kThreads > kPieces && piece >= kPieces) break;
      const int row = unsigned(piece) / kRowPieces;
      const int row_start = plane_shift + row * kPitch;
      const int byte = (row_start & ~15) + (piece - row * kRowPieces) * 16;
      const int rest = row_start + row_bytes - byte;
      if (unsigned(first_row + row) >= kWindow.input.h)
        *reinterpret_cast<uint4*>(stage + byte) = {kPadding, kPadding, kPadding, kPadding};
      else if (rest > 0 && row_bytes > 0)
        copy_piece(stage + byte, aligned + row * (kRowStride - kPitch) + byte, min(rest, 16));
    }
  }
};
