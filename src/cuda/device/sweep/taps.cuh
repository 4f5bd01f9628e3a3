// The products of one input row with one row of taps, for a thread's four filters.
//
// Floats take one FMA a tap. Codes are transposed into quads, four adjacent pixels of one channel,
// so that one dp4a serves up to four taps. With kPhases = 2, quads start only at even pixels, which
// halves the transposing; odd outputs then use a second set of weights, shifted by one byte.
//
// With kGroupWords, the filters form groups of two or four, so their channels share a word as it
// is.
#pragma once

#include "device/sweep/diagonal.cuh"
#include "device/sweep/halo.cuh"

using Partial = Choose<kQuads || kGroupWords, int, float>::Result;

/// Weights are [row of taps][slot][filter]. A slot is one tap, or one quad of taps in one phase.
constexpr int kReach = (kKernel.w - 1) * kDilation.w;
constexpr int kQuadStep = kDilation.w > 4 ? kDilation.w : 4;
constexpr int kRowQuads = (kReach + kPhases - 1) / kQuadStep + 1;
constexpr int kRowSlots = kQuads ? kPhases * kRowQuads : kKernel.w;
constexpr int kSlots = kKernel.d * kKernel.h * kRowSlots;
constexpr int kSlices = ceil_div(kDepthwiseFilters, kSlice), kPaddedFilters = kSlices * kSlice;

/// A thread's weights: in registers, or where they are too many, in shared memory.
struct Weights {
  static constexpr int kSharedBytes = kWeightsInRegisters ? 0 : kSlots * kSlice * 4;

  Run<4> slots[kWeightsInRegisters ? kSlots : 1];
  unsigned address;

  /// The block must synchronise before they are used.
  INLINE Weights(const char* all, char* shared, int first_filter, int lane_filter)
      : address(shared_address(shared) + 4 * lane_filter) {
    if constexpr (kWeightsInRegisters) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        load_words<16, 16>(all + 4 * (first_filter + lane_filter) + i64(4 * slot) * kPaddedFilters,
                           slots[slot].words);
        if constexpr (kDiagonal) slots[slot] = diagonals_of(slots[slot]);
      }
    } else {
      for (unsigned i = 4 * threadIdx.x; i < kSlots * kSlice; i += 4 * kThreads)
        copy_piece(shared + 4 * i,
                   all + 4 * (i64(i / kSlice) * kPaddedFilters + first_filter + i % kSlice), 16);
    }
  }

  INLINE Run<4> operator[](int slot) const {
    if constexpr (kWeightsInRegisters) return slots[slot];
    // Volatile, or the compiler would keep them all in registers after all.
    Run<4> run;
    asm volatile("ld.volatile.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(run.words[0]), "=r"(run.words[1]), "=r"(run.words[2]), "=r"(run.words[3])
                 : "r"(address + slot * kSlice * 4));
    return run;
  }
};

/// The pixels of one row under a thread's columns. The compiler shares what several taps compute
/// from them.
struct InputRow {
  static constexpr int kPixels = columns_under(kColumns);
  Run<4> pixels[kPixels];

  INLINE explicit InputRow(const char* first) {
#pragma unroll
    for (int i = 0; i < kPixels; ++i)
      load_words<4 * kElementBytes, 4 * kElementBytes>(first + column_offset(i), pixels[i].words);
  }

  INLINE unsigned quad(int first, int channel) const {
    const auto word = [&](int i) { return i < kPixels ? pixels[i].words[0] : 0; };
    const auto pair = [&](int i) {
      return __byte_perm(word(i), word(i + 1), channel < 2 ? 0x5140 : 0x7362);
    };
    return __byte_perm(pair(first), pair(first + 2), channel % 2 == 0 ? 0x5410 : 0x7632);
  }

  INLINE void add_to(Partial (&sums)[kColumns][4], const Weights& weights, int tap_row) const {
#pragma unroll
    for (int slot = 0; slot < kRowSlots; ++slot) {
      const Run<4> weight = weights[tap_row * kRowSlots + slot];
#pragma unroll
      for (int column = 0; column < kColumns; ++column)
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          Partial& sum = sums[column][i];
          const int start = column * kStride.w;
          if constexpr (kQuads) {
            const int phase = slot / kRowQuads, ahead = slot % kRowQuads * kQuadStep;
            if (start % kPhases == phase && ahead <= phase + kReach)
              sum = dot_product<kInput.type>(quad(start - phase + ahead, i), weight.words[i], sum);
          } else if constexpr (kGroupWords) {
            sum = dot_product<kInput.type>(pixels[start + slot * kDilation.w].words[0],
                                           weight.words[i], sum);
          } else {
            sum = fmaf(pixels[start + slot * kDilation.w].value<kInput.type>(i),
                       weight.value<Type::f32>(i), sum);
          }
        }
    }
  }
};
