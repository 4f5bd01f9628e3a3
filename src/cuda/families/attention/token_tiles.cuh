// Queries, keys and values in shared memory, as both kinds of tensor cores can read them.
#pragma once

#include "device/common/copies.cuh"
#include "families/attention/softmax.cuh"

/// kRows tokens of kHeadSize halves. A token is cut into chunks, and the tile holds the first chunk
/// of every token, then the second. The rows of a chunk are swizzled as in a Descriptor.
template <int kRows, int kHeadSize>
struct alignas(1024) TokenTile {
  static constexpr int kTokenBytes = 2 * kHeadSize;
  static constexpr int kChunkBytes = smaller(kTokenBytes & -kTokenBytes, 128);

  char bytes[kRows * kTokenBytes];

  /// Without the swizzle, which spares a row that is a multiple of 8.
  static constexpr unsigned start_of(unsigned row, unsigned byte) {
    return (byte / kChunkBytes * kRows + row) * kChunkBytes + byte % kChunkBytes;
  }

  static INLINE unsigned place_of(unsigned row, unsigned byte) {
    return start_of(row, byte) ^ row * kChunkBytes / 128 * 16 % kChunkBytes;
  }

  /// The bytes at `place`, moved by a multiple of 8 rows and by one of 32 bytes. `place` must be in
  /// the first 32 bytes of its row.
  INLINE const char* moved(unsigned place, int rows, int distance) const {
    return bytes + (place ^ distance % kChunkBytes) +
           start_of(rows, distance - distance % kChunkBytes);
  }

  /// Starts the block's copy of the tokens from `first` on, with zeros for what the tensor lacks.
  template <View kView>
  INLINE void fetch(const void* tensor, const Element& first) {
    using Piece =
        typename Choose<kPieceBytes == 16, uint4,
                        typename Choose<kPieceBytes == 8, uint2, unsigned>::Result>::Result;
    constexpr int kInRow = kTokenBytes / kPieceBytes, kPieces = kRows * kInRow;
    // Where a round takes whole rows, a thread keeps its column and its swizzle.
    constexpr bool kKeepsColumn = kThreads % (8 * kInRow) == 0;
    const char* corner = static_cast<const char*>(tensor) + 2 * offset_of<kView>(first);
    const int rows = kView.size.h - first.along[kHeightAxis];
#pragma unroll
    for (int round = 0; round < ceil_div(kPieces, kThreads); ++round) {
      if (kPieces % kThreads != 0 && round * kThreads + threadIdx.x >= kPieces) break;
      const unsigned piece = (kKeepsColumn ? 0 : round * kThreads) + threadIdx.x;
      const int rows_before = kKeepsColumn ? round * kThreads / kInRow : 0;
      const int row = piece / kInRow, byte = piece % kInRow * kPieceBytes;
      const bool exists = rows_before + row < rows && byte < 2 * kView.size.w;
      const char* from =
          exists ? corner + (rows_before + row) * (2 * kView.height_stride) + byte : corner;
      char* to = bytes + place_of(row, byte) + rows_before * kChunkBytes;
      if constexpr (QFUSE_SM >= 80)
        copy_with_zeros<kPieceBytes>(to, from, exists ? kPieceBytes : 0);
      else
        *reinterpret_cast<Piece*>(to) = exists ? *reinterpret_cast<const Piece*>(from) : Piece{};
    }
  }
};
