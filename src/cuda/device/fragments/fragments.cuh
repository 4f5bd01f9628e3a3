// The epilogue on the tensor cores' accumulators.
//
// A fragment is 16 pixels a warp by kTileFilters, of which a thread holds two rows. The host
// permutes the filters (fragments/filter_tiles.h) so that, in each span of 4 * kRun columns, a
// thread's accumulators are kRun adjacent channels: it loads and stores them straight from
// registers, 16 bytes at a time.
//
// The filters of parallel convolutions follow one another, each branch from the start of a span.
// So a span has one epilogue, and all of a block's threads take the same one.
//
// A Config describes one product. FilterTiles::add_constants() writes its part of that.
#pragma once

#include "device/common/epilogue.cuh"

/// Calls `body.operator()<Own>(first_column)` with the Epilogue that a span belongs to, if there is
/// one, and the column of its first filter. Once the spans are unrolled, code remains only for the
/// branches that some tile has in that span; with one tile, no test remains either.
template <class Config, int kIndex = 0, class Body>
INLINE void with_branch(int filter_tile, int span, Body body) {
  using Own = Epilogue<Config::kFirstStage + kIndex>;
  constexpr int kSpanWidth = 4 * Config::kRun;
  constexpr int kFirst = Config::kFirstColumns[kIndex], kEnd = kFirst + Own::kChannels;
  const int tile = Config::kFilterTiles > 1 ? filter_tile : 0;
  const int first_tile = ceil_div(kFirst - span * kSpanWidth, Config::kTileFilters);
  const int end_tile = ceil_div(kEnd - span * kSpanWidth, Config::kTileFilters);
  // The `else` lets a branch reuse the registers of the sums, which would otherwise outlive it.
  if (Config::kBranchCount == 1 || unsigned(tile - first_tile) < unsigned(end_tile - first_tile))
    body.template operator()<Own>(kFirst);
  else if constexpr (kIndex + 1 < Config::kBranchCount)
    with_branch<Config, kIndex + 1>(filter_tile, span, body);
}

/// A branch's channels, and the padding that all its outputs have after them.
template <class Own>
constexpr int stored_channels() {
  int padding = Own::kOutputs[0].padding;
  for (int i = 1; i < Own::kOutputCount; ++i) padding = smaller(padding, Own::kOutputs[i].padding);
  return Own::kChannels + padding;
}

/// Where a tile of filters starts to read a pixel: see fragments/groups.h.
template <class Config, int kAlignedBytes>
INLINE int first_channel_of_tile(unsigned filter_tile) {
  constexpr unsigned kAlignment = kAlignedBytes / size_of(Config::kOperandType);
  unsigned group = 0;
  if constexpr (Config::kGroups > 1)
    with_branch<Config>(filter_tile, 0, [&]<class Own>(int first_column) {
      group =
          (filter_tile * Config::kTileFilters - first_column) / (Own::kChannels / Config::kGroups);
    });
  return group * (Config::kInput.channels / Config::kGroups) / kAlignment * kAlignment;
}

/// One filter tile's tables, in the order in which the four lanes of a row read them.
template <class Config>
struct TileTables {
  static constexpr int kBytes = Config::kTableCount * Config::kTileFilters * 4;
  float4 of[at_least_one(Config::kTableCount)][Config::kTileFilters / 16][4];

  INLINE TableEntries entries(int span, int first) const {
    TableEntries found;
#pragma unroll
    for (int t = 0; t < Config::kTableCount; ++t)
      found.of[t] = of[t][(span * Config::kRun + first) / 4][threadIdx.x % 4];
    return found;
  }
};

/// Outputs before `inner_begin` and from `inner_end` on reach into the padding, each in its own
/// way.
INLINE int border_class(int output, int inner_begin, int inner_end) {
  return output < inner_end ? min(output, inner_begin) : inner_begin + 1 + output - inner_end;
}

/// Padding arrives as code 0, not as the zero point. The host therefore sums -zero_point * weight
/// over the taps inside the input, for each filter and each way in which a window meets the border.
template <class Config>
INLINE const int* corrections_for(const Arguments& arguments, unsigned pixel) {
  constexpr Spatial kClasses = Config::kBorderClasses;
  if constexpr (is_always(kClasses.d, 1) && is_always(kClasses.h, 1) && is_always(kClasses.w, 1))
    return arguments.corrections;
  const Position at = position_of(pixel, Config::kSumsSize);
  const Position border{0, border_class(at.d, Config::kInnerBegin.d, Config::kInnerEnd.d),
                        border_class(at.h, Config::kInnerBegin.h, Config::kInnerEnd.h),
                        border_class(at.w, Config::kInnerBegin.w, Config::kInnerEnd.w)};
  return arguments.corrections +
         pixel_at(border, Config::kBorderClasses) * (Config::kFilterTiles * Config::kTileFilters);
}

/// A thread's share of kCount fragments.
template <class Config, int kCount>
struct Fragments {
  using Sum = SumOf<Config::kOperandType>;
  static constexpr int kTileFilters = Config::kTileFilters, kRun = Config::kRun;
  static constexpr int kSpanWidth = 4 * kRun, kSpans = kTileFilters / kSpanWidth;
  static constexpr int kRows = 2 * kCount;

  Sum sums[kCount][kTileFilters / 2];
  int pixels[kRows];  ///< The output pixel of each row, or -1.
  OperandRuns<kRun> operands[kRows][kSpans];

  /// Call it before the products, which then hide the loads.
  INLINE void load_operands(const Arguments& arguments, int filter_tile) {
#pragma unroll
    for (int span = 0; span < kSpans; ++span)
      with_branch<Config>(filter_tile, span, [&]<class Own>(int first_column) {
        const int channel = column_of(filter_tile, span) - first_column;
#pragma unroll
        for (int row = 0; row < kRows; ++row)
          if (exists<Own::kChannels>(row, channel))
            operands[row][span].template load<Own>(arguments, pixels[row], channel);
      });
  }

  /// Runs the epilogue and hands each run that has a place to `store(row, span, channel, outputs)`.
  template <class Tables, class Store>
  INLINE void finish(const Arguments& arguments, const Tables& tables, int filter_tile,
                     Store store) const {
    RowChecks<kRows> checks;
#pragma unroll
    for (int span = 0; span < kSpans; ++span)
      with_branch<Config>(filter_tile, span, [&]<class Own>(int first_column) {
        OutputRuns<kRun, Own> outputs[kRows];
        compute_span(arguments, tables, filter_tile, span, outputs);
        const int channel = column_of(filter_tile, span) - first_column;
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          checks.template add<fills_its_spans(Own::kChannels)>(row, outputs[row], channel);
          if (exists<stored_channels<Own>()>(row, channel)) store(row, span, channel, outputs[row]);
        }
      });
    checks.report(arguments, pixels);
  }

  template <class Tables>
  INLINE void finish(const Arguments& arguments, const Tables& tables, int filter_tile) const {
    finish(arguments, tables, filter_tile, [&](int row, int, int channel, const auto& outputs) {
      outputs.store(arguments, pixels[row], channel);
    });
  }

  /// Where the thread's run starts, counted through all tiles.
  static INLINE int column_of(int filter_tile, int span) {
    return filter_tile * kTileFilters + (4 * span + threadIdx.x % 4) * kRun;
  }

  static constexpr bool fills_its_spans(int channels) {
    return channels % (Config::kBranchCount > 1 ? kSpanWidth : kTileFilters) == 0;
  }

  template <int kChannels>
  INLINE bool exists(int row, int channel) const {
    return pixels[row] >= 0 && (fills_its_spans(kChannels) || channel < kChannels);
  }

  template <class Tables, class Outputs>
  INLINE void compute_span(const Arguments& arguments, const Tables& tables, int filter_tile,
                           int span, Outputs (&outputs)[kRows]) const {
    const int column = column_of(filter_tile, span);
#pragma unroll
    for (int first = 0; first < kRun; first += 4) {
      const TableEntries entries = tables.entries(span, first);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const Sum* sum = &sums[row / 2][2 * (span * kRun + first + row % 2)];
        Sum four[4] = {sum[0], sum[1], sum[4], sum[5]};
        if constexpr (Config::kHasZeroPoint) {
          const int4 correction = __ldg(reinterpret_cast<const int4*>(
              corrections_for<Config>(arguments, max(pixels[row], 0)) + column + first));
          four[0] += correction.x, four[1] += correction.y, four[2] += correction.z,
              four[3] += correction.w;
        }
        outputs[row].compute_four(arguments, first,
                                  {float(four[0]), float(four[1]), float(four[2]), float(four[3])},
                                  entries, operands[row][span]);
      }
    }
  }
};
