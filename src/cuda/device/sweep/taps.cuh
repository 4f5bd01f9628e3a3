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

template <class Shape>
using PartialOf = typename Choose<Shape::kQuads || Shape::kGroupWords, int, float>::Result;

/// A thread's weights: in registers, or where they are too many, in shared memory. They are [row of
/// taps][slot][filter]. A slot is one tap, or one quad of taps in one phase.
template <class Shape>
struct TapWeights {
  static constexpr int kReach = (Shape::kKernel.w - 1) * Shape::kDilation.w;
  static constexpr int kQuadStep = Shape::kDilation.w > 4 ? int(Shape::kDilation.w) : 4;
  static constexpr int kRowQuads = (kReach + Shape::kPhases - 1) / kQuadStep + 1;
  static constexpr int kRowSlots =
      Shape::kQuads ? Shape::kPhases * kRowQuads : int(Shape::kKernel.w);
  static constexpr int kSlots = Shape::kKernel.d * Shape::kKernel.h * kRowSlots;
  static constexpr int kSharedBytes = Shape::kWeightsInRegisters ? 0 : kSlots * Shape::kSlice * 4;

  Run<4> slots[Shape::kWeightsInRegisters ? kSlots : 1];
  unsigned address;

  /// The block must synchronise before they are used.
  INLINE TapWeights(const char* all, char* shared, int first_filter, int lane_filter)
      : address(shared_address(shared) + 4 * lane_filter) {
    if constexpr (Shape::kWeightsInRegisters) {
#pragma unroll
      for (int slot = 0; slot < kSlots; ++slot) {
        load_words<16, 16>(
            all + 4 * (first_filter + lane_filter) + i64(4 * slot) * Shape::kPaddedFilters,
            slots[slot].words);
        if constexpr (Shape::kDiagonal)
          slots[slot] = diagonals_of<half_type_for(Shape::kType)>(slots[slot]);
      }
    } else {
      for (unsigned i = 4 * threadIdx.x; i < kSlots * Shape::kSlice; i += 4 * Shape::kThreads)
        copy_piece(shared + 4 * i,
                   all + 4 * (i64(i / Shape::kSlice) * Shape::kPaddedFilters + first_filter +
                              i % Shape::kSlice),
                   16);
    }
  }

  INLINE Run<4> operator[](int slot) const {
    if constexpr (Shape::kWeightsInRegisters) return slots[slot];
    // Volatile, or the compiler would keep them all in registers after all.
    Run<4> run;
    asm volatile("ld.volatile.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(run.words[0]), "=r"(run.words[1]), "=r"(run.words[2]), "=r"(run.words[3])
                 : "r"(address + slot * Shape::kSlice * 4));
    return run;
  }
};

/// The pixels of one row under a thread's columns. The compiler shares what several taps compute
/// from them.
template <class Shape>
struct InputRow {
  using Weights = TapWeights<Shape>;
  using Partial = PartialOf<Shape>;
  static constexpr int kPixels = Shape::columns_under(Shape::kColumns);
  Run<4> pixels[kPixels];

  INLINE explicit InputRow(const char* first) {
#pragma unroll
    for (int i = 0; i < kPixels; ++i)
      load_words<4 * Shape::kElementBytes, 4 * Shape::kElementBytes>(
          first + Shape::column_offset(i), pixels[i].words);
  }

  INLINE unsigned quad(int first, int channel) const {
    const auto word = [&](int i) { return i < kPixels ? pixels[i].words[0] : 0; };
    const auto pair = [&](int i) {
      return __byte_perm(word(i), word(i + 1), channel < 2 ? 0x5140 : 0x7362);
    };
    return __byte_perm(pair(first), pair(first + 2), channel % 2 == 0 ? 0x5410 : 0x7632);
  }

  INLINE void add_to(Partial (&sums)[Shape::kColumns][4], const Weights& weights,
                     int tap_row) const {
#pragma unroll
    for (int slot = 0; slot < Weights::kRowSlots; ++slot) {
      const Run<4> weight = weights[tap_row * Weights::kRowSlots + slot];
#pragma unroll
      for (int column = 0; column < Shape::kColumns; ++column)
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          Partial& sum = sums[column][i];
          const int start = column * Shape::kStride.w;
          if constexpr (Shape::kQuads) {
            const int phase = slot / Weights::kRowQuads,
                      ahead = slot % Weights::kRowQuads * Weights::kQuadStep;
            if (start % Shape::kPhases == phase && ahead <= phase + Weights::kReach)
              sum = dot_product<Shape::kType>(quad(start - phase + ahead, i), weight.words[i], sum);
          } else if constexpr (Shape::kGroupWords) {
            sum = dot_product<Shape::kType>(pixels[start + slot * Shape::kDilation.w].words[0],
                                            weight.words[i], sum);
          } else {
            sum = fmaf(pixels[start + slot * Shape::kDilation.w].template value<Shape::kType>(i),
                       weight.value<Type::f32>(i), sum);
          }
        }
    }
  }
};
