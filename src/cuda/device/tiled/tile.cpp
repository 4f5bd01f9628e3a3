#include "cuda/device/tiled/tile.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <map>
#include <optional>
#include <utility>

#include "cuda/device/cost.h"
#include "cuda/device/fragments/filter_tiles.h"
#include "cuda/device/fragments/groups.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostShiftedTaps = 16;  // The kernel unrolls them.

// Of one warp.
constexpr double kRowCopyInstructions = 4;
constexpr double kWeightCopyInstructions = 2;
constexpr double kLoopInstructions = 15;
constexpr double kAddressInstructions = 30;  // For a row or a fragment.
constexpr double kSetupInstructions = 80;
constexpr double kStoreInstructions = 2;  // For an element.

constexpr double kRunGapBytes = 12;  // What a separate run of memory costs beyond its own.
constexpr double kStageLoadCycles = 900;
constexpr double kLoneBlockBytesPerCycle = 64;
constexpr double kBarrierCycles = 60;

// The tuner times the first few, which should not all be alike.
constexpr std::size_t kVariantsPerShape = 2;
constexpr int kTilesPerWarpShape = 5;

std::vector<SplitWindow> splits_of(const plan::Window& window) {
  std::vector<SplitWindow> found{{window, 0}};
  for (std::size_t axes = 1; axes <= 3; ++axes) {
    const std::size_t axis = 3 - axes;
    if (window.stride[axis] != 1 || window.input[axis] != window.output[axis]) break;
    const SplitWindow split(window, axes);
    if (window.kernel[axis] > 1 && split.shifted_taps() <= kMostShiftedTaps) found.push_back(split);
  }
  return found;
}

class TileSearch {
 public:
  TileSearch(const plan::Layer& layer, const Target& target)
      : layer_(layer),
        conv_(geometry_of(layer)),
        target_(target),
        multiplier_(conv_, target),
        table_bytes_(table_bytes_per_filter(branches_of(layer))),
        operand_bytes_(operand_bytes_per_element(branches_of(layer))) {
    for (const plan::Stage& branch : branches_of(layer))
      epilogue_instructions_ =
          std::max(epilogue_instructions_, cost::instructions(branch.epilogue));
  }

  std::vector<BlockTile> run() const {
    std::vector<BlockTile> found;
    for (const std::int64_t width : {16, 32, 48, 64}) {
      const std::int64_t tiles = FilterTiles(branches_of(layer_), width).count();
      for (const SplitWindow& window : splits_of(conv_.window)) {
        BlockTile tile =
            with_pieces({.window = window, .tile_filters = width, .filter_tiles = tiles});
        // The warps of a block share their input, which tiles of different groups cannot.
        const std::int64_t most_tiles = conv_.groups > 1 ? 1 : std::min<std::int64_t>(tiles, 4);
        for (tile.block_tiles = 1; tile.block_tiles <= most_tiles; ++tile.block_tiles)
          for (tile.warp_rows = 1; tile.threads() <= 256; tile.warp_rows *= 2)
            for (tile.fragments = 1; tile.fragments <= 4; tile.fragments *= 2)
              if (tile.threads() % 64 == 0 && window.halo_rows <= 2 * tile.rows())
                add_best_variants(tile, found);
      }
    }
    return found;
  }

 private:
  /// The widest copies that the input allows, unless they pad few channels by much.
  BlockTile with_pieces(BlockTile tile) const {
    const auto padded_bytes = [&](std::int64_t piece) {
      std::int64_t bytes = 0;
      for (const plan::Stage& branch : branches_of(layer_))
        bytes = std::max(bytes, bytes_read(geometry_of(branch), tile.tile_filters, piece));
      return round_up(bytes, piece);
    };
    tile.piece_bytes = pixel_alignment(layer_.input());
    while (2 * padded_bytes(tile.piece_bytes) > 3 * padded_bytes(4)) tile.piece_bytes /= 2;
    tile.tap_pieces = padded_bytes(tile.piece_bytes) / tile.piece_bytes;
    return tile;
  }

  void add_best_variants(BlockTile tile, std::vector<BlockTile>& found) const {
    const std::int64_t most_stages = target_.sm < 80 ? 2 : 4;
    std::vector<BlockTile> variants;
    for (tile.chunk_bytes = 32; tile.chunk_bytes <= 128; tile.chunk_bytes *= 2) {
      // Only copies that wait in registers can do with one stage for several loads.
      const std::int64_t fewest_stages = target_.sm < 80 || tile.loads() == 1 ? 1 : 2;
      std::optional<BlockTile> best;
      for (tile.stages = fewest_stages; tile.stages <= std::min(most_stages, tile.loads());
           ++tile.stages) {
        const std::optional<BlockTile> priced = price(tile);
        if (priced && (!best || priced->estimate_us < best->estimate_us)) best = priced;
      }
      if (best) variants.push_back(*best);
    }
    std::ranges::stable_sort(variants, {}, &BlockTile::estimate_us);
    std::copy_n(variants.begin(), std::min(kVariantsPerShape, variants.size()),
                std::back_inserter(found));
  }

  /// The slots of 16 bytes that a thread copies for `bytes` of a stage.
  static std::int64_t passes(const BlockTile& tile, std::int64_t bytes) {
    return ceil_div(bytes, 16 * tile.threads());
  }

  /// Without the epilogue's operands.
  std::int64_t registers(const BlockTile& tile) const {
    const std::int64_t row_passes = passes(tile, tile.row_bytes());
    const std::int64_t held =
        target_.sm < 80 ? 4 * (row_passes + passes(tile, tile.weight_bytes(multiplier_))) : 0;
    const std::int64_t read_rows = tile.fragments * (multiplier_.on_tensor_cores() ? 1 : 2);
    return (tile.fragments + (gathers_moments(layer_) ? 1 : 0)) * tile.tile_filters / 2 +
           multiplier_.cost(tile.fragments, tile.tile_filters).registers + 2 * row_passes + held +
           read_rows * (tile.window.halo_rows > 0 ? 2 : 1) + 36;
  }

  std::optional<BlockTile> price(BlockTile tile) const {
    if (gathers_moments(layer_) && plan::volume(conv_.window.output) % tile.rows() != 0)
      return std::nullopt;
    const std::int64_t after_stages =
        tile.block_tiles * tile.tile_filters * table_bytes_ +
        bytes_for_moments(layer_, tile.threads() / 32, tile.tile_filters);
    tile.shared_bytes = 128 + tile.stages * (tile.row_bytes() + tile.weight_bytes(multiplier_)) +
                        round_up(after_stages, 128);
    const std::int64_t fragment_operands = tile.tile_filters * operand_bytes_ / 8;
    const std::int64_t needed = registers(tile) + fragment_operands;
    const std::int64_t batch = layer_.input().extent.batch;
    std::int64_t sm_blocks = ceil_div(tile.blocks(batch), target_.multiprocessors);
    // One more block than the launch needs lets the next kernel start beside it.
    tile.blocks_per_sm = std::min(sm_blocks + 1, 768 / tile.threads());
    while (tile.blocks_per_sm > 0 &&
           (tile.shared_bytes > target_.shared_bytes_per_block(tile.blocks_per_sm) ||
            needed > register_limit(tile.threads() * tile.blocks_per_sm)))
      --tile.blocks_per_sm;
    if (tile.blocks_per_sm == 0) return std::nullopt;
    if (gathers_moments(layer_)) {
      tile.most_workers = std::clamp<std::int64_t>(
          target_.multiprocessors * tile.blocks_per_sm / tile.filter_blocks(), 1,
          parts_of_moments(layer_));
      sm_blocks = ceil_div(tile.blocks(batch), target_.multiprocessors) *
                  ceil_div(tile.pixel_tiles(batch), tile.most_workers);
    }

    const std::int64_t spare = register_limit(tile.threads() * tile.blocks_per_sm) - needed;
    tile.early_fragments = std::min(tile.fragments, 1 + spare / (fragment_operands + 4));
    tile.estimate_us = cost::microseconds(layer_, cycles(tile, sm_blocks));
    return tile;
  }

  /// Of a multiprocessor that gets `sm_blocks` blocks.
  double cycles(const BlockTile& tile, std::int64_t sm_blocks) const {
    const Multiplier::Cost step = multiplier_.cost(tile.fragments, tile.tile_filters);
    const double steps = real(tile.window.shifted_taps() * tile.chunk_bytes / 32);
    const double loads = real(tile.loads());
    const std::int64_t warps = tile.threads() / 32;
    const std::int64_t weight_bytes = tile.weight_bytes(multiplier_);
    const double stage_bytes = real(tile.row_bytes() + weight_bytes);
    const double slot_pieces = real(16 / tile.piece_bytes);
    const double row_passes = real(passes(tile, tile.row_bytes()));

    // What one warp issues: for a load's copies, and before and after its products.
    const double copying = slot_pieces * (kRowCopyInstructions * row_passes + kLoopInstructions) +
                           kWeightCopyInstructions * real(passes(tile, weight_bytes)) +
                           kLoopInstructions;
    const double around = kAddressInstructions * (row_passes + real(tile.fragments)) +
                          kSetupInstructions +
                          real(tile.fragments * tile.tile_filters) / 2 *
                              (epilogue_instructions_ + kStoreInstructions);
    const double multiplying = steps * std::max(step.product_cycles, step.instructions);
    const double issuing = real(ceil_div(sm_blocks * warps, cost::kSchedulers)) *
                           (loads * (multiplying + copying / 2) + around);

    const double shared =
        real(sm_blocks) * loads *
        (real(warps) * steps * step.shared_cycles +
         (slot_pieces * real(tile.row_bytes()) + real(weight_bytes)) / cost::kSharedBytesPerCycle);
    // L2 delivers sectors of 32 bytes, and short runs of them less well.
    const double run_bytes = real(std::min(tile.chunk_bytes, tile.tap_pieces * tile.piece_bytes));
    const double row_cost = tile.piece_bytes < 16 ? 1 : 1 + kRunGapBytes / run_bytes;
    const double fetching = real(sm_blocks) * loads *
                            (real(tile.row_bytes()) * row_cost + real(weight_bytes)) /
                            cost::kLoadedBytesPerCycle;

    const double ahead =
        target_.sm < 80 ? 1 : real(tile.stages == tile.loads() ? tile.stages : tile.stages - 1);
    const double gap = kBarrierCycles + copying + (tile.stages == 1 ? kBarrierCycles : 0);
    const double lone_load =
        std::max(real(ceil_div(warps, cost::kSchedulers)) * multiplying + gap,
                 kStageLoadCycles / ahead + stage_bytes / kLoneBlockBytesPerCycle);
    const double lone_block = 2 * kStageLoadCycles + 2 * around + loads * lone_load;
    const std::int64_t resident = std::min(sm_blocks, tile.blocks_per_sm);
    // The largest bound counts, and the others the more, the closer they come.
    double cubes = 0;
    for (const double bound :
         {issuing, shared, fetching, real(sm_blocks) / real(resident) * lone_block})
      cubes += bound * bound * bound;
    return std::cbrt(cubes);
  }

  const plan::Layer& layer_;
  const plan::Convolution& conv_;
  const Target& target_;
  Multiplier multiplier_;
  std::int64_t table_bytes_;
  std::int64_t operand_bytes_;
  double epilogue_instructions_ = 0;
};

}  // namespace

SplitWindow::SplitWindow(const plan::Window& window, std::size_t shifted_axes)
    : gathered(window), shifted{.input = window.output, .output = window.output} {
  for (std::size_t axis = 3 - shifted_axes; axis < 3; ++axis) {
    for (plan::Spatial plan::Window::*member :
         {&plan::Window::kernel, &plan::Window::dilation, &plan::Window::pad_before,
          &plan::Window::pad_after})
      std::swap((gathered.*member)[axis], (shifted.*member)[axis]);
    halo_rows = halo_rows * window.output[axis] + (window.kernel[axis] - 1) * window.dilation[axis];
  }
}

std::string BlockTile::name() const {
  return formatted("{}x{} warps={}x{} shifts={} chunk={} stages={}", rows(),
                   block_tiles * tile_filters, warp_rows, block_tiles, window.shifted_taps(),
                   chunk_bytes, stages);
}

std::optional<BlockTile> BlockTile::resized(const plan::Layer& layer) const {
  // Shifts from row to row would make a stage as long as the image is wide.
  const bool shifts_rows = window.shifted_taps() > window.shifted.kernel[2];
  if (shifts_rows || gathers_moments(layer) || pixel_alignment(layer.input()) < piece_bytes)
    return std::nullopt;
  for (const SplitWindow& split : splits_of(geometry_of(layer).window))
    if (split.shifted.kernel == window.shifted.kernel) {
      BlockTile tile = *this;
      tile.window = split;
      return tile;
    }
  return std::nullopt;
}

std::vector<BlockTile> search_block_tiles(const plan::Layer& layer, const Target& target) {
  std::vector<BlockTile> all = TileSearch(layer, target).run();
  std::ranges::stable_sort(all, {}, &BlockTile::estimate_us);
  std::vector<BlockTile> found;
  std::map<std::pair<std::int64_t, std::int64_t>, int> counts;
  for (const BlockTile& tile : all)
    if ((!target.needs_flexible_tactics || tile.resized(layer)) &&
        ++counts[{tile.fragments, tile.tile_filters}] <= kTilesPerWarpShape)
      found.push_back(tile);
  return found;
}

}  // namespace qfuse::cuda
