// A chain whose first convolution runs in the pipeline of `window` or `implicit_gemm`, with all its
// filters in one tile. The warpgroup that summed some pixels takes them through the links.
#pragma once

#include "device/hopper/pipeline.cuh"
#include "families/chain/links.cuh"

using HeadTiling = TilingOf<Product>;

struct ChainedPipeline : Pipeline<Product, HeadTiling> {
  LinkConstants& constants;

  INLINE void init_barriers(int warp) {
    Pipeline::init_barriers(warp);
    if (warp == 3 && elect_one()) constants.init_barriers();
  }

  INLINE void consume(int warp) {
    const int team = warp / kTeamWarps, group = warp / 4 % kTeamGroups;
    if (warp == 0 && elect_one()) constants.load(arguments);
    await_previous_kernel();
    for (unsigned round = team; first_tile + round * tile_step < tiles; round += kTeams) {
      const HeadTiling tile = tile_at(first_tile + round * tile_step);
      Accumulators head{};  // Unset registers would stay alive through the links.
      ChainRows rows{arguments, constants};
#pragma unroll
      for (int row = 0; row < 2; ++row) {
        rows.pixels[row] = head.pixels[row] =
            tile.pixel(group * 64 + head.place_of(row), arguments.samples);
        prefetch_operands(arguments, rows.pixels[row]);
      }
      head.load_operands(arguments, 0);
      rows.load_first_operands();
      multiply(head, team, group, round);
      shared.tables_arrived.wait(0);
#pragma unroll
      for (int span = 0; span < head.kSpans; ++span) {
        OutputRuns<Product::kRun> outputs[2];
        head.compute_span(arguments, shared.tables, 0, span, outputs);
#pragma unroll
        for (int row = 0; row < 2; ++row) rows.deliver(outputs[row], row, span);
      }
      rows.run_links();
    }
  }
};

constexpr int kThreads = ChainedPipeline::kThreads, kBlocksPerSm = Product::kBlocksPerSm;

INLINE void run_chain(const Arguments& arguments, char* memory) {
  struct Shared {
    LinkConstants constants;
    ChainedPipeline::Shared pipeline;
  };
  static_assert(sizeof(LinkConstants) + sizeof(ChainedPipeline::Shared) <= Product::kSharedBytes);
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  ChainedPipeline pipeline{{arguments, shared.pipeline}, shared.constants};
  run_roles(pipeline);
}
