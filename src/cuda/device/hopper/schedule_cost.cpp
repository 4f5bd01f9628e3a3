#include <algorithm>

#include "cuda/device/cost.h"
#include "cuda/device/hopper/schedule.h"
#include "cuda/device/hopper/wgmma.h"

namespace qfuse::cuda {
namespace {

// Of an epilogue, for one element.
constexpr double kMergedInstructions = 1.5;  // With the conversions before and after it.
constexpr double kLeastInstructions = 2;
constexpr double kMomentInstructions = 3;
constexpr double kStoreInstructions = 24;  // Shared by the bytes of a run.

constexpr double kStoredElementsPerCycle = 32;
constexpr double kL2BytesPerCycle = 4500;  // For all multiprocessors together.
constexpr double kCopiedRowCycles = 2.2;
constexpr double kSlabCycles = 20;
constexpr double kGroupFinishCycles = 60;

// How much longer an epilogue takes when nothing of another team runs beside it.
constexpr double kLoneGroupStretch = 2;
constexpr double kLoneTeamStretch = 1.3;

// What a tile waits for, without and with operands to load.
constexpr double kTileCycles = 300;
constexpr double kTileWithOperandsCycles = 900;

// Once a launch.
constexpr double kSplitCycles = 700;
constexpr double kMulticastCycles = 300;
constexpr double kLateNextKernelCycles = 500;

/// The epilogue's, for one element. Branches in one tile share a block's time; among several tiles,
/// the block with the dearest branch ends last.
double epilogue_instructions(const plan::Layer& layer, const FilterTiles& tiles) {
  double most = 0;
  double total = 0;
  double filters = 0;
  for (const plan::Stage& branch : branches_of(layer)) {
    const plan::View& output = branch.outputs.front();
    const auto run = static_cast<double>(tiles.run() * size_of(output.type));
    const double own =
        std::max(cost::instructions(branch.epilogue) - kMergedInstructions, kLeastInstructions) +
        kStoreInstructions / run + (gathers_moments(layer) ? kMomentInstructions : 0);
    most = std::max(most, own);
    total += own * static_cast<double>(output.extent.channels);
    filters += static_cast<double>(output.extent.channels);
  }
  return tiles.count() > 1 ? most : total / filters;
}

}  // namespace

double estimate_cycles(const plan::Layer& layer, const Target& target, const Schedule& schedule,
                       const Tiling& tiling, const AddedCost& added) {
  const WarpgroupLayout& layout = schedule.layout;
  const std::int64_t tiles = tiling.count(layer.input().extent.batch);
  const std::int64_t workers = schedule.workers(tiles, target);
  const std::int64_t blocks = workers * schedule.filter_tiles * schedule.split;
  const double blocks_per_sm = real(ceil_div(blocks, target.multiprocessors));
  const double rounds = real(ceil_div(tiles, workers));
  const double sm_tiles = blocks_per_sm * rounds;

  const double input_bytes = real(schedule.loads * tiling.load_rows * schedule.chunk_bytes);
  // A wgmma takes half a cycle a column on the tensor cores. It also reads its operands from shared
  // memory, whose path the loads and the stores take too.
  const double wgmmas = real(layout.tile_rows() / 64 * schedule.loads * tiling.taps_per_load *
                             schedule.chunk_bytes / 32);
  const double columns = real(schedule.product_filters);
  const double shared_memory =
      wgmmas * (16 + columns / 4) + input_bytes / cost::kSharedBytesPerCycle +
      real(layout.tile_rows() * schedule.tile_filters) / kStoredElementsPerCycle;
  const double products = std::max(wgmmas * columns / 2, shared_memory) +
                          kSlabCycles * real(schedule.slabs(tiling)) +
                          real(layout.groups) * added.product_cycles;
  const double weight_bytes = real(schedule.slabs(tiling) * schedule.slab_bytes()) /
                              (schedule.weights_stay(tiling) ? rounds : 1);
  const double active = real(std::min(blocks, target.multiprocessors));
  const double in_flight =
      real(schedule.shared_bytes) * std::min(blocks_per_sm, real(schedule.blocks_per_sm));
  // Blocks that share the sectors of a pixel each move them whole.
  const bool splits_sectors = geometry_of(layer).groups > 1 && schedule.filter_tiles > 1 &&
                              layer.input().pixel_pitch() * size_of(layer.input().type) % 32 != 0;
  const double loading =
      (splits_sectors ? 2 : 1) *
      std::max({(input_bytes + weight_bytes) / cost::kCopiedBytesPerCycle,
                kCopiedRowCycles * real(schedule.loads * tiling.load_rows),
                (input_bytes + weight_bytes / real(schedule.multicast)) * active / kL2BytesPerCycle,
                (input_bytes + weight_bytes) * cost::kLoadCycles / in_flight});
  const double instructions = epilogue_instructions(layer, schedule.tiles(branches_of(layer)));
  const double epilogue =
      (real(layout.tile_rows() * schedule.tile_filters) * instructions / cost::kLanes +
       kGroupFinishCycles * real(layout.groups)) /
          real(schedule.split) +
      real(layout.groups) * added.epilogue_cycles;

  const double teams = real(layout.teams) * std::min(blocks_per_sm, real(schedule.blocks_per_sm));
  const double latency =
      std::max(products, loading) +
      epilogue * (layout.groups > 1 ? kLoneTeamStretch : kLoneGroupStretch) +
      (operand_bytes_per_element(branches_of(layer)) == 0 ? kTileCycles : kTileWithOperandsCycles);
  const double per_tile =
      std::max({products, loading, epilogue * cost::kEpilogueStretch, latency / teams});
  double cycles = latency + (sm_tiles - 1) * per_tile + cost::kStartCycles;
  if (schedule.split > 1) cycles += kSplitCycles;
  if (schedule.multicast > 1) cycles += kMulticastCycles;
  if (!schedule.leaves_room) cycles += kLateNextKernelCycles;
  return cycles;
}

}  // namespace qfuse::cuda
