// The depthwise convolution of one channel of a strip, in registers. Rows come one after the other,
// and each is added to the sums of all the output rows that it touches.
//
// A word of a row is one float, or four adjacent codes, of which one dp4a takes up to four taps.
#pragma once

#include "device/common/arithmetic.cuh"
#include "families/inverted_residual/strips.cuh"

template <class Config, Type kType>
struct StripTaps {
  using Tile = Strips<Config>;
  using Sum = SumOf<kType>;
  static constexpr Spatial kKernel = Config::kWindow.kernel, kStride = Config::kWindow.stride;
  static constexpr int kPerWord = is_code(kType) ? 4 : 1, kWords = Tile::kColumns / kPerWord;
  static constexpr int kRowWeights = ceil_div(kKernel.w, kPerWord);
  static constexpr int kWeights = kKernel.h * kRowWeights;
  static constexpr int kOpenRows = ceil_div(kKernel.h, kStride.h);

  unsigned weights[kWeights];
  unsigned padding;  ///< A word of real zeros.
  Sum initial;
  Sum sums[kOpenRows][Tile::kOutputColumns] = {};  ///< The newest row first.

  /// Before each row that is the first under a window.
  INLINE void open_row() {
#pragma unroll
    for (int age = kOpenRows - 1; age >= 0; --age)
#pragma unroll
      for (int i = 0; i < Tile::kOutputColumns; ++i)
        sums[age][i] = age > 0 ? sums[age - 1][i] : initial;
  }

  /// The row lies `phase` rows after the start of the newest window.
  INLINE void add_row(const unsigned (&own)[kWords], int phase) {
    unsigned row[kBefore + kWords + kAfter];
    const unsigned lane = threadIdx.x % Tile::kSampleLanes;
#pragma unroll
    for (int i = -kBefore; i < kWords + kAfter; ++i) {
      // Only outputs that another tile stores read beyond a tile that is narrower than the input.
      constexpr bool kSpansInput = Tile::kTiles.w == 1 && Config::kHaloColumns == 0;
      const int side = i < 0 ? -1 : i >= kWords ? 1 : 0;
      unsigned word = own[i - side * kWords];
      if (side != 0 && Tile::kSampleLanes > 1) word = __shfl_sync(~0u, word, threadIdx.x + side);
      row[kBefore + i] =
          side != 0 && kSpansInput && lane + side >= Tile::kSampleLanes ? padding : word;
    }
    add(row, phase);
  }

  INLINE void add_padding(int phase) {
    if constexpr (Config::kPadsWithZeros) return;
    unsigned row[kBefore + kWords + kAfter];
#pragma unroll
    for (unsigned& word : row) word = padding;
    add(row, phase);
  }

  /// Once the last row under a window has been added.
  INLINE float closed(int column) const { return sums[kOpenRows - 1][column]; }

 private:
  static constexpr int kPadBefore = Config::kWindow.pad_before.w;
  static constexpr int kReachAfter = kKernel.w - kStride.w - kPadBefore;
  /// Words from the neighbouring lanes.
  static constexpr int kBefore = ceil_div(kPadBefore, kPerWord);
  static constexpr int kAfter = kReachAfter > 0 ? ceil_div(kReachAfter, kPerWord) : 0;

  INLINE void add(const unsigned (&row)[kBefore + kWords + kAfter], int phase) {
#pragma unroll
    for (int age = kOpenRows - 1; age >= 0; --age) {
      const int tap_row = age * kStride.h + phase;
      if (tap_row >= kKernel.h) continue;
#pragma unroll
      for (int i = 0; i < kRowWeights * Tile::kOutputColumns; ++i) {
        const int column = i % Tile::kOutputColumns, slot = i / Tile::kOutputColumns;
        const int first = (kBefore + slot) * kPerWord + column * kStride.w - kPadBefore;
        const unsigned weight = weights[tap_row * kRowWeights + slot];
        Sum& sum = sums[age][column];
        if constexpr (is_code(kType)) {
          // Codes beyond the row's words only meet weights of zero.
          const unsigned next = row[smaller(first / 4 + 1, kBefore + kWords + kAfter - 1)];
          const unsigned codes =
              first % 4 == 0 ? row[first / 4]
                             : __byte_perm(row[first / 4], next, 0x3210 + first % 4 * 0x1111);
          sum = dot_product<kType>(codes, weight, sum);
        } else {
          sum = fmaf(__uint_as_float(row[first]), __uint_as_float(weight), sum);
        }
      }
    }
  }
};
