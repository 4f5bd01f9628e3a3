// The average of each channel of a block's slice, over all pixels of its sample. Blocks that share
// out the pixels form a cluster.
#pragma once

#include "families/global_pool/teams.cuh"

/// In shared memory.
struct Averages {
  static constexpr int kPixels = volume(kInput.size);
  using Sum = SumOf<kInput.type>;
  using Mine = Column<kPixels, kPoolRun, kPoolLanes, kPoolBatch>;
  static constexpr int kRunQuads = kPoolRun / 4;

  /// An odd length keeps the runs, which neighbouring threads write, in different banks.
  Quad<Sum> columns[kRunQuads][Mine::kRuns][kPoolLanes | 1];
  Totals<Sum, kSliceQuads, kPoolTeam, kPixelParts> totals;

  INLINE void open() { totals.open(); }

  /// `first` is this thread's first column. A __syncthreads() must follow before divide().
  INLINE void sum_columns(const Arguments& arguments, Part part, const Mine& first) {
    share_among_threads<Mine::kCount>([&](unsigned index) {
      const Mine column = index == threadIdx.x ? first : Mine(part, index);
      Quad<Sum> sums[kRunQuads] = {};
#pragma unroll 1
      for (int step = 0; step < Mine::kSteps; step += kPoolBatch) {
        Run<kPoolRun> runs[kPoolBatch] = {};
#pragma unroll
        for (int i = 0; i < kPoolBatch; ++i)
          if (column.has(step + i)) runs[i] = column.load<kInput>(arguments.input, step, i);
        // Without a fence, the assembler saves registers by waiting for each load before the next.
        __syncwarp(__activemask());
#pragma unroll
        for (const Run<kPoolRun>& run : runs) add(run, sums);
      }
#pragma unroll
      for (int i = 0; i < kRunQuads; ++i) columns[i][column.run][column.lane] = sums[i];
    });
  }

  /// Calls `finish(quad, averages)` in one thread for each quad of the slice.
  template <class Finish>
  INLINE void divide(Finish finish) {
    const auto share = [&](int quad, int member) {
      Quad<Sum> sum{};
#pragma unroll
      for (int first = 0; first < kPoolLanes; first += kPoolTeam)
        if (first + member < kPoolLanes)
          sum += columns[quad % kRunQuads][quad / kRunQuads][first + member];
      return sum;
    };
    totals.add_up(share, [&](int quad, const Quad<Sum>& total) {
      float averages[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) averages[i] = average(total.of[i]);
      finish(quad, averages);
    });
  }

 private:
  static INLINE float average(float total) { return __fdiv_rn(total, kPixels); }

  /// Rounds as a division does, without its branch for extreme exponents.
  static INLINE float average(int total) {
    constexpr float kReciprocal = 1.0f / kPixels;
    const float sum = total - kPoolZeroPoint * kPixels, estimate = sum * kReciprocal;
    return fmaf(fmaf(estimate, -kPixels, sum), kReciprocal, estimate);
  }

  static INLINE void add(const Run<kPoolRun>& run, Quad<Sum> (&sums)[kRunQuads]) {
#pragma unroll
    for (int i = 0; i < kPoolRun; ++i) {
      Sum& sum = sums[i / 4].of[i % 4];
      if constexpr (is_code(kInput.type))  // One instruction picks, widens and adds a byte.
        sum = dot_product<kInput.type>(run.words[i / 4], 1 << i % 4 * 8, sum);
      else
        sum += run.value<kInput.type>(i);
    }
  }
};
