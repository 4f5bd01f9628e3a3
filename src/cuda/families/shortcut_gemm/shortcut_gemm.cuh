// Two convolutions of different inputs in one pipeline, where the first is an operand of the
// second's epilogue. Both give a thread the same channels of the same pixels, so the first one's
// results never leave its registers.
//
// A tile's loads and weights are those of the Shortcut, then those of the Product. The Shortcut's
// tables and corrections follow the Product's.
#include "families/implicit_gemm/tiling.cuh"

struct TwoInputs : Arguments {
  TensorMap operand_map;
};

struct TwoTilings : GatheredTiling<Product> {
  using First = GatheredTiling<Shortcut>;
  static constexpr int kLoads = First::kLoads + GatheredTiling::kLoads;

  First first;

  INLINE explicit TwoTilings(int tile) : GatheredTiling(tile), first(tile) {}

  INLINE void load(void* stage, const Arguments& arguments, unsigned index,
                   Barrier& arrived) const {
    if (index < First::kLoads)
      first.load(stage, arguments, index, arrived);
    else
      load_from(static_cast<const TwoInputs&>(arguments).operand_map, stage, index - First::kLoads,
                arrived);
  }
};

struct ShortcutPipeline : Pipeline<Product, TwoTilings> {
  using ShortcutSums = GroupFragments<Shortcut, kFragments>;
  static constexpr int kShortcutLoads = TwoTilings::First::kLoads;

  struct Constants {
    TileTables<Shortcut> tables;
    Barrier arrived;
  };
  Constants& constants;

  INLINE Arguments for_shortcut() const {
    constexpr int kColumns = Product::kFilterTiles * kTileFilters;
    Arguments shifted = arguments;
    shifted.tables += Product::kTableCount * kColumns;
    if constexpr (Product::kHasZeroPoint)
      shifted.corrections += volume(Product::kBorderClasses) * kColumns;
    return shifted;
  }

  INLINE void init_barriers(int warp) {
    Pipeline::init_barriers(warp);
    if (warp != 3 || !elect_one()) return;
    prefetch_map(static_cast<const TwoInputs&>(arguments).operand_map);
    constants.arrived.init(1);
    fence_for_async_units();
  }

  INLINE void load_weights() {
    constants.arrived.expect(TileTables<Shortcut>::kBytes);
    copy_tables(constants.tables, for_shortcut(), filter_tile, constants.arrived);
    Pipeline::load_weights();
  }

  INLINE void finish_shortcut(const ShortcutSums& shortcut, Accumulators& sums) const {
    constants.arrived.wait(0);
    RowChecks<Accumulators::kRows> checks;
#pragma unroll
    for (int span = 0; span < sums.kSpans; ++span) {
      OutputRuns<Product::kRun, Epilogue<0>> outputs[Accumulators::kRows];
      shortcut.compute_span(for_shortcut(), constants.tables, filter_tile, span, outputs);
#pragma unroll
      for (int row = 0; row < sums.kRows; ++row) {
        checks.add<Accumulators::fills_its_spans(Epilogue<0>::kChannels)>(
            row, outputs[row], sums.column_of(filter_tile, span));
        sums.operands[row][span].of[kShortcutOperand] = outputs[row].of[0];
      }
    }
    checks.report(arguments, sums.pixels);
  }

  INLINE void consume(int warp) {
    const int team = warp / kTeamWarps, group = warp / 4 % kTeamGroups;
    await_previous_kernel();
    for (unsigned round = team; first_tile + round * tile_step < tiles; round += kTeams) {
      const TwoTilings tile = tile_at(first_tile + round * tile_step);
      // Unset registers would stay alive from one round to the next.
      ShortcutSums shortcut{};
#pragma unroll
      for (int row = 0; row < shortcut.kRows; ++row)
        shortcut.pixels[row] =
            tile.pixel(group * kFragments * 64 + shortcut.place_of(row), arguments.samples);
      multiply<0, kShortcutLoads>(shortcut, team, group, round);

      Accumulators sums{};
#pragma unroll
      for (int row = 0; row < sums.kRows; ++row) sums.pixels[row] = shortcut.pixels[row];
      sums.load_operands(arguments, filter_tile);
      // The next team waits until this one has started its last product.
      if constexpr (!kHoldsBothSums) {
        finish_shortcut(shortcut, sums);
        // The values do not matter, but only so does the assembler reuse the registers.
        memcpy(sums.sums, shortcut.sums, sizeof(sums.sums));
      }
      multiply<kShortcutLoads, kLoads>(sums, team, group, round);
      if constexpr (kHoldsBothSums) finish_shortcut(shortcut, sums);
      shared.tables_arrived.wait(0);
      sums.finish(arguments, shared.tables, filter_tile);
    }
  }
};

extern "C" __global__ __launch_bounds__(
    ShortcutPipeline::kThreads,
    Product::kBlocksPerSm) void shortcut_gemm(const __grid_constant__ TwoInputs arguments) {
  struct Shared {
    ShortcutPipeline::Shared pipeline;
    ShortcutPipeline::Constants constants;
  };
  static_assert(sizeof(Shared) <= Product::kSharedBytes);
  extern __shared__ __align__(1024) char memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  ShortcutPipeline pipeline{{arguments, shared.pipeline}, shared.constants};
  run_roles(pipeline);
}
