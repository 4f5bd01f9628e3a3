// A stage: the input under a block's tile in one plane, for the block's slice of filters.
//
// The pixels under one thread's columns form a group. Groups lie kGroupBytes apart, which the host
// chooses so that the lanes of a warp read different banks.
#pragma once

#include "device/common/copies.cuh"
#include "device/common/runs.cuh"

/// What follows from the Config that PlaneSweep::define() writes. The other parts of a sweep
/// take this as their `Shape`.
template <class Config>
struct SweepShape : Config {
  static constexpr Spatial kKernel = Config::kWindow.kernel, kStride = Config::kWindow.stride,
                           kDilation = Config::kWindow.dilation;
  static constexpr Type kType = Config::kInput.type;
  static constexpr int kElementBytes = size_of(kType), kSliceBytes = Config::kSlice * kElementBytes;
  static constexpr int kTileHeight = Config::kBands * Config::kRows;
  static constexpr int kTileWidth = Config::kAcross * Config::kColumns;
  static constexpr int kSlices = ceil_div(Config::kFilters, Config::kSlice);
  static constexpr int kPaddedFilters = kSlices * Config::kSlice;
  static constexpr bool kPadsWithZeros =
      Config::kInputZeroPoint == 0 && !Config::kChannelZeroPoints;

  /// The input rows and columns under so many adjacent outputs.
  static constexpr int rows_under(int outputs) {
    return (outputs - 1) * kStride.h + (kKernel.h - 1) * kDilation.h + 1;
  }
  static constexpr int columns_under(int outputs) {
    return (outputs - 1) * kStride.w + (kKernel.w - 1) * kDilation.w + 1;
  }

  static constexpr int stage_bytes() { return rows_under(kTileHeight) * Config::kRowBytes; }

  static constexpr unsigned column_offset(unsigned column) {
    constexpr unsigned kGroupPixels = Config::kColumns * kStride.w;
    return column / kGroupPixels * Config::kGroupBytes + column % kGroupPixels * kSliceBytes;
  }
};

/// A piece of real zeros, as the input holds them. `padding` is a whole pixel of those.
template <class Shape>
INLINE uint4 padding_piece(const char* padding, int filter) {
  if constexpr (Shape::kChannelZeroPoints)
    return __ldg(reinterpret_cast<const uint4*>(padding + filter));
  constexpr unsigned kWord = (Shape::kInputZeroPoint & 0xff) * 0x01010101u;
  return {kWord, kWord, kWord, kWord};
}

/// Brings one pixel's input for 16 bytes' worth of filters. With kCopiesPieces that lies at `from`;
/// otherwise `from` is the pixel, and the channel of each filter is gathered.
template <class Shape>
INLINE void load_piece(char* to, const BitsOf<Shape::kType>* from, int filter, unsigned inside,
                       const char* padding) {
  constexpr int kMultiplier = Shape::kFilters / Shape::kInput.channels;
  if constexpr (Shape::kCopiesPieces && Shape::kPadsWithZeros) {
    copy_piece_or_zeros(to, reinterpret_cast<const char*>(from), inside);
  } else if constexpr (Shape::kCopiesPieces && Shape::kChannelZeroPoints) {
    copy_piece(to, inside ? reinterpret_cast<const char*>(from) : padding + filter, 16);
  } else if (!inside) {
    *reinterpret_cast<uint4*>(to) = padding_piece<Shape>(padding, filter);
  } else if constexpr (Shape::kCopiesPieces) {
    copy_piece(to, reinterpret_cast<const char*>(from), 16);
  } else {
    constexpr int kPerWord = 4 / Shape::kElementBytes;
    unsigned words[4] = {};
#pragma unroll
    for (int i = 0; i < 4 * kPerWord; ++i) {
      const int channel = min(filter + i, Shape::kFilters - 1) / kMultiplier;
      words[i / kPerWord] |= unsigned(from[channel * Shape::kInput.channel_stride])
                             << i % kPerWord * (32 / kPerWord);
    }
    store_words<16, 16>(to, words);
  }
}

/// Hides where a value came from, so that the compiler keeps it instead of computing it again.
INLINE unsigned kept(unsigned value) {
  asm("" : "+r"(value));
  return value;
}

/// How a stage is cut into shares of so many rows, among `threads`.
struct Shares {
  int stage_rows, row_pieces, threads;

  constexpr int count(int rows) const { return ceil_div(stage_rows, rows) * row_pieces; }

  /// The rows of a share that give the busiest thread the fewest instructions.
  constexpr int best_rows() const {
    const auto cost = [this](int rows) { return ceil_div(count(rows), threads) * (rows + 3); };
    int best = 1;
    for (int rows = 2; rows <= smaller(stage_rows, 32); ++rows)
      if (cost(rows) < cost(best)) best = rows;
    return best;
  }
};

/// A thread's part in filling the stages. A share is one piece of several rows, whose addresses
/// then differ by constants.
template <class Shape>
class HaloLoader {
  using Element = BitsOf<Shape::kType>;
  static constexpr int kThreads = Shape::kThreads;
  static constexpr int kStageRows = Shape::rows_under(Shape::kTileHeight);
  static constexpr int kStageColumns = Shape::columns_under(Shape::kTileWidth);
  static constexpr int kPixelPieces = Shape::kSliceBytes / 16,
                       kRowPieces = kStageColumns * kPixelPieces;

 public:
  /// `corner` is where the stage starts in every plane.
  INLINE HaloLoader(const char* stages, Position corner, int first_filter, const char* padding)
      : padding_(padding) {
#pragma unroll
    for (int i = 0; i < kThreadShares; ++i) {
      const unsigned index = i * kThreads + threadIdx.x;
      const int piece = index % kPixelPieces, column = index / kPixelPieces % kStageColumns;
      const int top = index / kRowPieces * kShareRows;
      const Position at{0, 0, corner.h + top, corner.w + column};
      Share& share = shares_[i];
      share.to = kept(shared_address(stages) + top * Shape::kRowBytes +
                      Shape::column_offset(column) + 16 * piece);
      share.filter = first_filter + piece * (16 / Shape::kElementBytes);
      share.from = offset_of<Shape::kInput>(at) + (Shape::kCopiesPieces ? share.filter : 0);
      asm("" : "+l"(share.from));
      const bool has_column =
          unsigned(at.w) < Shape::kWindow.input.w &&
          (Shape::kFilters % Shape::kSlice == 0 || share.filter < Shape::kFilters);
      share.inside =
          kept(has_column ? first_rows(Shape::kWindow.input.h - at.h) & ~first_rows(-at.h) : 0);
    }
  }

  /// Starts to bring a plane into the stage that lies `stage_offset` bytes after the first.
  INLINE void load(unsigned stage_offset, const void* input, Position plane) {
    const Element* origin = static_cast<const Element*>(input) +
                            offset_of<Shape::kInput>(Position{plane.sample, plane.d, 0, 0});
    const bool plane_inside = Shape::kThroughSamples || unsigned(plane.d) < Shape::kWindow.input.d;
#pragma unroll
    for (int i = 0; i < kThreadShares; ++i) {
      const Share& share = shares_[i];
      const unsigned inside = plane_inside ? share.inside : 0;
#pragma unroll(Shape::kCopiesPieces ? kShareRows : 1)
      for (int row = 0; row < kShareRows; ++row) {
        const auto from = [&] { return origin + share.from + row * Shape::kInput.height_stride; };
        if constexpr (kHoldsPieces) {
          held_[i][row] = padding_piece<Shape>(padding_, share.filter);
          if (has_row(i, row) && inside & 1u << row)
            held_[i][row] = *reinterpret_cast<const uint4*>(from());
        } else if (has_row(i, row)) {
          load_piece<Shape>(shared_pointer(share.to + stage_offset + row * Shape::kRowBytes),
                            from(), share.filter, inside & 1u << row, padding_);
        }
      }
    }
  }

  /// Stores the plane of the last load(), if that waits in registers.
  INLINE void land(unsigned stage_offset) const {
    if constexpr (kHoldsPieces) {
#pragma unroll
      for (int i = 0; i < kThreadShares; ++i)
#pragma unroll
        for (int row = 0; row < kShareRows; ++row)
          if (has_row(i, row))
            *reinterpret_cast<uint4*>(shared_pointer(shares_[i].to + stage_offset +
                                                     row * Shape::kRowBytes)) = held_[i][row];
    }
  }

 private:
  static constexpr Shares kShares{kStageRows, kRowPieces, kThreads};
  static constexpr int kShareRows = kShares.best_rows();
  static constexpr int kThreadShares = ceil_div(kShares.count(kShareRows), kThreads);

  /// Without asynchronous copies, a few pieces can wait in registers while a plane is summed.
  static constexpr bool kHoldsPieces = QFUSE_SM < 80 && Shape::kCopiesPieces &&
                                       Shape::kStages == 2 && kThreadShares * kShareRows <= 8;

  struct Share {
    i64 from;  ///< Elements after the start of a plane.
    unsigned to;
    unsigned inside;  ///< A bit for each row.
    int filter;
  };

  static INLINE unsigned first_rows(int count) { return __funnelshift_lc(~0u, 0, max(count, 0)); }

  static INLINE bool has_row(int share, int row) {
    const int shares_with_row = ceil_div(kStageRows - row, kShareRows) * kRowPieces;
    return (share + 1) * kThreads <= shares_with_row ||
           share * kThreads + threadIdx.x < shares_with_row;
  }

  const char* padding_;
  Share shares_[kThreadShares];
  uint4 held_[kHoldsPieces ? kThreadShares : 1][kHoldsPieces ? kShareRows : 1];
};
