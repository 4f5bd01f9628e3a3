// What a block brings into shared memory, one stage for each load.
//
// A row of a stage belongs to one output pixel. It is a chunk of the line that the pixel's input
// forms, tap after tap of kGathered, so a chunk may hold a part of a tap's channels or several
// taps.
#pragma once

#include "device/common/copies.cuh"
#include "device/fragments/products.cuh"
#include "device/tiled/taps.cuh"

template <class Config>
struct alignas(128) SharedStage {
  static constexpr int kTileRows = 16 * Config::kFragments * Config::kWarpRows;
  static constexpr int kRows = kTileRows + Config::kHaloRows, kSteps = Config::kChunkBytes / 32;

  char rows[ceil_div(kRows * Config::kChunkBytes, 128) * 128];
  typename ProductsOf<Config>::Weights weights[Config::kBlockTiles][volume(Config::kShifted.kernel)]
                                              [kSteps];
};

/// Permutes the 16-byte slots within each row, so that one slot of any 8 consecutive rows lies in 8
/// different banks. The pattern repeats after 8 rows.
template <int kChunkBytes>
INLINE int swizzled(unsigned offset) {
  return offset ^ offset / 128 % (kChunkBytes / 16) * 16;
}

/// kBytes on their way to shared memory. Before sm_80 they wait in registers between start() and
/// land(); from then on the copy is asynchronous.
template <int kBytes, bool kIsWhole>
struct Piece {
  char* to;
  const char* from;
  unsigned* held;
  bool wanted;         ///< Otherwise it is filled with zeros,
  int bytes = kBytes;  ///< as is all after these, unless kIsWhole.

  INLINE void start() const {
    if constexpr (QFUSE_SM < 80) {
#pragma unroll
      for (int i = 0; i < kBytes / 4; ++i) held[i] = 0;
      if (wanted) load_words<kBytes, kBytes>(from, held);
    } else if constexpr (kBytes == 16 && kIsWhole) {
      copy_piece_or_zeros(to, from, wanted);
    } else {
      copy_with_zeros<kBytes>(to, from, wanted ? bytes : 0);
    }
  }

  INLINE void land() const {
#pragma unroll
    for (int i = 0; i < kBytes / 4 && !kIsWhole; ++i)
      held[i] &= __funnelshift_lc(~0u, 0, max(8 * (bytes - 4 * i), 0));
    store_words<kBytes, kBytes>(to, held);
  }
};

/// A thread's part in filling the stages: one slot of every few rows, and some of the weights.
template <class Config>
class StageLoader {
  using Stage = SharedStage<Config>;
  using Gathered = Taps<Config::kGathered>;
  using Shifted = Taps<Config::kShifted>;
  static constexpr int kStages = Config::kStages, kLoads = Config::kLoads;
  static constexpr int kChunkBytes = Config::kChunkBytes, kStageRows = Stage::kRows;

 public:
  static constexpr int kThreads = 32 * Config::kWarpRows * Config::kBlockTiles;
  /// Loads in flight while a stage is multiplied.
  static constexpr int kAhead = QFUSE_SM < 80 ? 1 : kStages == kLoads ? kStages : kStages - 1;

  INLINE StageLoader(const Arguments& arguments, Stage* stages, int first_pixel, int pixels,
                     int filter_block)
      : stages_(stages),
        input_(static_cast<const char*>(arguments.input)),
        weights_(arguments.weights + i64(filter_block) * kLoads * kWeightBytes + 16 * threadIdx.x),
        first_byte_(first_channel_of_tile<Config, Config::kPieceBytes>(filter_block) *
                    kElementBytes) {
    // No result depends on a row before the first pixel or after the last.
    const int first = first_pixel + typename Shifted::Place(0).corner() + threadIdx.x / kSlots;
#pragma unroll
    for (int pass = 0; pass < kRowPasses; ++pass)
      places_[pass] = typename Gathered::Place(min(max(first + pass * kPassRows, 0), pixels - 1));
  }

  INLINE void start(unsigned load) {
    if (load < kLoads) for_each_piece(load, [](auto piece) { piece.start(); });
    commit_copies();
  }

  /// Once all threads have returned, the stage is whole, and the one before it is free.
  INLINE void finish(unsigned load) {
    await_copies<kAhead - 1>();
    if constexpr (QFUSE_SM < 80) {
      if constexpr (kStages == 1 && kLoads > 1) __syncthreads();
      for_each_piece(load, [](auto piece) { piece.land(); });
    }
    __syncthreads();
  }

 private:
  static constexpr int kElementBytes = size_of(Config::kOperandType);
  static constexpr int kPixelBytes = Config::kInput.channels * kElementBytes;
  static constexpr int kSlots = kChunkBytes / 16, kSlotPieces = 16 / Config::kPieceBytes;
  static constexpr int kPassRows = kThreads / kSlots, kRowPasses = ceil_div(kStageRows, kPassRows);
  static constexpr int kWeightBytes = sizeof(Stage::weights), kPassBytes = 16 * kThreads;
  static constexpr int kWeightPasses = ceil_div(kWeightBytes, kPassBytes);
  static_assert(kPassRows % 8 == 0, "every pass has the same swizzle");

  /// What follows the last channel has zero weights, but a stray NaN would survive that.
  static constexpr bool kPiecesAreWhole =
      is_code(Config::kOperandType) || kPixelBytes % Config::kPieceBytes == 0;
  static constexpr bool kAllPiecesExist =
      Config::kGroups == 1 &&
      Gathered::kCount * Config::kTapPieces == kLoads * kSlots * kSlotPieces;

  template <class Body>
  INLINE void for_each_piece(unsigned load, Body body) {
    Stage& stage = stages_[load % kStages];
#pragma unroll
    for (int part = 0; part < kSlotPieces; ++part) {
      const unsigned piece = (load * kSlots + threadIdx.x % kSlots) * kSlotPieces + part;
      const typename Gathered::Tap tap(piece / Config::kTapPieces);
      const int byte = first_byte_ + piece % Config::kTapPieces * Config::kPieceBytes;
      const bool exists = kAllPiecesExist || (tap.index < Gathered::kCount && byte < kPixelBytes);
      const char* from = input_ + (tap.distance * (Config::kInput.pitch * kElementBytes) + byte);
      char* to = stage.rows + swizzled<kChunkBytes>(16 * threadIdx.x) + part * Config::kPieceBytes;
#pragma unroll
      for (int pass = 0; pass < kRowPasses; ++pass)
        if (has_share(pass, kStageRows * kChunkBytes))
          body(Piece<Config::kPieceBytes, kPiecesAreWhole>{
              .to = to + pass * kPassBytes,
              .from = from + places_[pass].corner() * (Config::kInput.pitch * kElementBytes),
              .held = &held_[pass][part * Config::kPieceBytes / 4],
              .wanted = exists && places_[pass].has_input_under(tap),
              .bytes = kPiecesAreWhole ? Config::kPieceBytes
                                       : min(kPixelBytes - byte, Config::kPieceBytes)});
    }
#pragma unroll
    for (int pass = 0; pass < kWeightPasses; ++pass)
      if (has_share(pass, kWeightBytes))
        body(Piece<16, true>{
            .to = reinterpret_cast<char*>(stage.weights) + 16 * threadIdx.x + pass * kPassBytes,
            .from = weights_ + i64(load) * kWeightBytes + pass * kPassBytes,
            .held = held_[kRowPasses + pass],
            .wanted = true});
  }

  static INLINE bool has_share(int pass, int bytes) {
    return (pass + 1) * kPassBytes <= bytes || pass * kPassBytes + 16 * threadIdx.x < bytes;
  }

  Stage* const stages_;
  const char* const input_;
  const char* const weights_;
  const int first_byte_;
  typename Gathered::Place places_[kRowPasses];
  unsigned held_[kRowPasses + kWeightPasses][4];
};
