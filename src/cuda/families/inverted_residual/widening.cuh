// The first 1x1 convolution, with the filters as the rows of the product and the pixels as its
// columns. A warp has 16 filters, whose weights stay in its registers. A thread thus gets the sums
// of two adjacent filters for all pixels of its lane's strip.
#pragma once

#include "device/fragments/mma_sync.cuh"
#include "families/inverted_residual/strips.cuh"
#if QFUSE_SM == 90
#include "device/hopper/ptx.cuh"
#endif

/// A chunk of the input in shared memory: for each piece of 16 bytes, that piece of every slot.
template <class Config>
struct InputChunk {
  static constexpr int kSlots = Strips<Config>::kInputSlots;
  static constexpr int kPixelBytes = kInput.channels * size_of(kInput.type);
  static constexpr int kSteps = ceil_div(kPixelBytes, 32), kPieces = 2 * kSteps;

  /// The spare slot puts a pixel's pieces into different banks.
  uint4 pieces[kPieces][kSlots + 1];

  /// Starts the copies. A slot outside the input keeps what it had.
  INLINE void load(const Arguments& arguments, const Strips<Config>& strips, int chunk) {
    constexpr int kThreads = 32 * Config::kWarps;
    constexpr int kSharers = smaller(kPieces, 2 * at_least_one(kThreads / kSlots / 2));
    constexpr int kSlotsAtOnce = kThreads / kSharers;
    const unsigned first_piece = threadIdx.x % kSharers;
#pragma unroll
    for (int first_slot = 0; first_slot < kSlots; first_slot += kSlotsAtOnce) {
      const unsigned index = first_slot + threadIdx.x / kSharers;
      const Slot<Config::kColumns> slot(index);
      const Position at{strips.sample_of(slot.lane), 0, strips.input_row(chunk, slot.row),
                        strips.input_column(slot.lane, slot.column)};
      if (index >= smaller(kSlots, first_slot + kSlotsAtOnce) || at.sample >= strips.samples ||
          !is_inside(at, kInput.size))
        continue;
      const auto* pixel =
          static_cast<const char*>(arguments.input) + offset_of<kInput>(at) * size_of(kInput.type);
#pragma unroll
      for (int i = 0; i < kPieces; i += kSharers) {
        const int piece = first_piece + i;
        const int bytes =
            16 * (i + kSharers) <= kPixelBytes ? 16 : min(max(kPixelBytes - 16 * piece, 0), 16);
        if (i + kSharers <= kPieces || piece < kPieces)
          copy_piece(reinterpret_cast<char*>(&pieces[piece][index]),
                     pixel + (bytes > 0 ? 16 * piece : 0), bytes);
      }
    }
  }
};

template <class Config>
struct Widening {
  using Chunk = InputChunk<Config>;
  using Sum = SumOf<kInput.type>;
  static constexpr int kSteps = Chunk::kSteps, kSlots = Chunk::kSlots;

  unsigned weights[kSteps][4];
  Sum sums[kSlots / 2];

  /// `all` holds a piece for each warp, step and lane.
  INLINE Widening(const char* all, int warp) {
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      load_words<16, 16>(all + 16 * (32 * (warp * kSteps + step) + threadIdx.x % 32),
                         weights[step]);
  }

  /// Of one of the thread's two filters.
  INLINE Sum sum(int filter, int row, int column) const {
    const int in_strip = row * Config::kColumns + column;
    return sums[in_strip / 2 * 4 + 2 * filter + in_strip % 2];
  }

  /// Before the barrier that follows the arrival of a chunk.
  static INLINE void publish_copies() {
#if QFUSE_SM == 90
    if constexpr (Config::kUsesWgmma) fence_for_async_units();
#endif
  }

  INLINE void multiply(const Chunk& chunk) {
#if QFUSE_SM == 90
    if constexpr (Config::kUsesWgmma) {
      constexpr int kPieceBytes = sizeof(chunk.pieces[0]);
      const Descriptor pixels = Descriptor::unswizzled(&chunk).with_halves_apart(kPieceBytes);
      begin_products();
#pragma unroll
      for (int step = 0; step < kSteps; ++step)
        Config::wgmma(sums, weights[step], (pixels + 2 * step * kPieceBytes).bits(), step > 0);
      commit_products();
      await_products<0>();
#pragma unroll
      for (Sum& each : sums) pin(each);
      return;
    }
#endif
    const unsigned lane = threadIdx.x % 32;
#pragma unroll
    for (int first = 0; first < kSlots; first += 16) {
      Sum* const own = &sums[first / 2];
#pragma unroll
      for (int i = 0; i < 8; ++i) own[i] = 0;
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const uint4 pixels = load_matrices(reinterpret_cast<const char*>(
            &chunk.pieces[2 * step + lane / 8 % 2][first + lane / 16 * 8 + lane % 8]));
        const unsigned* filters = weights[step];
        const uint4 left{filters[0], filters[1], filters[2], filters[3]};
        multiply_filters_by_pixels<kInput.type>(own, left, {pixels.x, pixels.y});
        multiply_filters_by_pixels<kInput.type>(own + 4, left, {pixels.z, pixels.w});
      }
    }
  }
};
