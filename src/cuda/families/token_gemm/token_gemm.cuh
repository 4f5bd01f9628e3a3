// A product in the pipeline of `implicit_gemm`, whose rows are stored in another order, pass
// through a LayerNormalization, or both. For a norm, the blocks of all filter tiles form a cluster.
//
// After the product's constants, the tables hold the norm's, and the weights hold the new place of
// each of kPeriod rows.
#include "families/implicit_gemm/tiling.cuh"
#include "families/token_gemm/row_statistics.cuh"

using Head = Epilogue<0>;
using Norm = Epilogue<kNormStage>;
using Statistics = RowStatistics<Product>;

struct TokenMemory {
  Statistics::Shared statistics;
  /// This block's channels of the norm's tables.
  alignas(16) float tables[at_least_one(Norm::kTableCount)][Product::kTileFilters];
};

struct TokenPipeline : Pipeline<Product, GatheredTiling<Product>> {
  static constexpr int kRun = Product::kRun, kRows = Accumulators::kRows;
  static constexpr bool kIsCluster = kNormalizes && Product::kFilterTiles > 1;
  static constexpr int kColumns = Product::kFilterTiles * kTileFilters;

  TokenMemory& own;

  INLINE void init_barriers(int warp) {
    Pipeline::init_barriers(warp);
    if constexpr (kIsCluster)
      if (warp == 3 && elect_one()) own.statistics.init_barriers();
    if constexpr (kNormalizes) {
      const float* tables = arguments.tables + Product::kTableCount * kColumns;
      if (warp >= kConsumerWarps) return;
      for (unsigned i = threadIdx.x; i < Norm::kTableCount * kTileFilters / 4;
           i += 32 * kConsumerWarps) {
        const int table = i / (kTileFilters / 4), column = i % (kTileFilters / 4) * 4;
        copy_piece(reinterpret_cast<char*>(&own.tables[table][column]),
                   reinterpret_cast<const char*>(tables + table * kColumns +
                                                 filter_tile * kTileFilters + column),
                   16);
      }
      commit_copies();
    }
  }

  /// -1 stays.
  INLINE int place_of(int pixel) const {
    if (kPeriod == 1 || pixel < 0) return pixel;
    const unsigned row = unsigned(pixel) % kPeriod;
    return pixel - row + reinterpret_cast<const int*>(arguments.weights + kWeightBytes)[row];
  }

  INLINE void normalize(float (&x)[kRows][Statistics::kOwn], const int (&places)[kRows], int warp,
                        unsigned turn) {
    const Statistics statistics(x, own.statistics, warp, turn);
    Standardizer rows[kRows];
#pragma unroll
    for (int row = 0; row < kRows; ++row) rows[row] = statistics.standardizer(row, kEpsilon);
    RowChecks<kRows> checks;
#pragma unroll
    for (int span = 0; span < Accumulators::kSpans; ++span) {
      const int column = Accumulators::column_of(0, span);
      const int channel = filter_tile * kTileFilters + column;
      const bool has_channel = Norm::kChannels % kTileFilters == 0 || channel < Norm::kChannels;
      OperandRuns<kRun> operands[kRows];
      OutputRuns<kRun, Norm> outputs[kRows];
#pragma unroll
      for (int row = 0; row < kRows; ++row)
        operands[row].load<Norm>(arguments, unsigned(max(places[row], 0)),
                                 has_channel ? channel : 0);
#pragma unroll
      for (int first = 0; first < kRun; first += 4) {
        TableEntries entries;
#pragma unroll
        for (int t = 0; t < Norm::kTableCount; ++t)
          entries.of[t] = *reinterpret_cast<const float4*>(&own.tables[t][column + first]);
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const auto source = [&](int i) {
            return fmaf(x[row][span * kRun + first + i], rows[row].gain, rows[row].shift);
          };
          outputs[row].compute_four(arguments, first, {source(0), source(1), source(2), source(3)},
                                    entries, operands[row]);
        }
      }
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        checks.add<Norm::kChannels % kTileFilters == 0>(row, outputs[row], channel);
        if (places[row] >= 0 && has_channel)
          outputs[row].store(arguments, unsigned(places[row]), channel);
      }
    }
    checks.report(arguments, places);
  }

  INLINE void consume(int warp) {
    const int team = warp / kTeamWarps, group = warp / 4 % kTeamGroups;
    if constexpr (kNormalizes) {
      await_copies<0>();
      asm volatile("bar.sync 1, %0;" ::"n"(32 * kConsumerWarps) : "memory");
    }
    await_previous_kernel();
    for (unsigned round = team; first_tile + round * tile_step < tiles; round += kTeams) {
      const GatheredTiling<Product> tile = tile_at(first_tile + round * tile_step);
      Accumulators fragments{};  // Unset registers would stay alive through the norm.
      int places[kRows];
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        fragments.pixels[row] =
            tile.pixel(group * kFragments * 64 + fragments.place_of(row), arguments.samples);
        places[row] = place_of(fragments.pixels[row]);
      }
      fragments.load_operands(arguments, filter_tile);
      multiply(fragments, team, group, round);
      shared.tables_arrived.wait(0);

      float x[kRows][Statistics::kOwn];
      RowChecks<kRows> checks;
#pragma unroll
      for (int span = 0; span < Accumulators::kSpans; ++span) {
        OutputRuns<kRun, Head> outputs[kRows];
        fragments.compute_span(arguments, shared.tables, filter_tile, span, outputs);
        const int channel = Accumulators::column_of(filter_tile, span);
#pragma unroll
        for (int row = 0; row < kRows; ++row) {
          const Run<kRun>& result = outputs[row].of[kSource];
#pragma unroll
          for (int i = 0; i < kRun; ++i)
            x[row][span * kRun + i] = result.value<Head::kOutputs[kSource].type>(i);
          checks.add<Head::kChannels % kTileFilters == 0>(row, outputs[row], channel);
          if (!fragments.exists<Head::kChannels>(row, channel)) continue;
          outputs[row].store(arguments, unsigned(fragments.pixels[row]), channel);
          if constexpr (kReorderedAs >= 0)
            store_run<kReordered>(arguments.output(kReorderedAs),
                                  offset_of<kReordered>(unsigned(places[row])), channel, result);
        }
      }
      checks.report(arguments, fragments.pixels);
      if constexpr (kNormalizes) normalize(x, places, warp, round / kTeams);
    }
  }
};

extern "C" __global__ __launch_bounds__(
    TokenPipeline::kThreads,
    Product::kBlocksPerSm) void token_gemm(const __grid_constant__ Arguments arguments) {
  struct Shared {
    TokenPipeline::Shared pipeline;
    TokenMemory own;
  };
  static_assert(!kNormalizes || sizeof(Shared) <= Product::kSharedBytes);
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  TokenPipeline pipeline{{arguments, shared.pipeline}, shared.own};
  run_roles(pipeline);
}
