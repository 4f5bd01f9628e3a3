#include <algorithm>
#include <bit>
#include <numeric>
#include <set>

#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/device/fragments/multiplier.h"
#include "cuda/families/families.h"
#include "cuda/families/stem/cells.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostChannels = 4;
constexpr std::int64_t kMostCellElements = 64;  // A thread holds whole cells in registers.
constexpr std::int64_t kMostProducts = 96;      // The kernel unrolls them.
constexpr std::int64_t kMostPoolTaps = 25;

ConvolutionStages stages_of(const plan::Layer& layer) { return as_convolution(layer).value(); }

/// Without a max-pool, a window of one tap.
plan::Window pool_of(const plan::Layer& layer) {
  const plan::Spatial& size = geometry_of(layer).window.output;
  return stages_of(layer).max_pool.value_or(plan::Window{.input = size, .output = size});
}

/// The sizes that follow from a tile of the layer's output.
struct StemTile {
  StemTile(const plan::Layer& layer, const Target& target, const plan::Spatial& output_tile,
           std::int64_t warpgroups)
      : output(output_tile), groups(warpgroups), on_wgmma(target.has_wgmma()) {
    const auto& conv = geometry_of(layer);
    const Cells cells(conv);
    const std::optional<plan::Window> max_pool = stages_of(layer).max_pool;
    const plan::Window pool = pool_of(layer);
    const std::int64_t result_bytes = size_of(layer.first_output().type);
    // Pooling moves 16 bytes at a time, which a thread holds only in tiles of 64 bytes or more.
    const std::int64_t fewest_filters = !max_pool ? 16 : result_bytes == 1 ? 64 : 32;
    const auto whole = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(conv.filters()));
    filters = std::clamp<std::int64_t>(whole, fewest_filters, 64);
    for (const int axis : {1, 2})
      convolved[axis] = (output[axis] - 1) * pool.stride[axis] + pool.kernel[axis];
    tiles = {pool.output[0], ceil_div(pool.output[1], output[1]),
             ceil_div(pool.output[2], output[2])};
    per_sample = plan::volume(tiles);

    const std::int64_t pitch = convolved[2] + cells.taps[2] - 1;
    fragments = ceil_div(convolved[1] * pitch, 64);
    loaded_cells = (convolved[1] + cells.taps[1] - 1) * pitch;
    plane_cells = fragments * 64 + (cells.taps[1] - 1) * pitch + cells.taps[2];
    cells_in_flight =
        std::clamp<std::int64_t>(48 / cells.elements, 1, ceil_div(loaded_cells, 128 * groups));
    const std::int64_t results = max_pool ? convolved[1] * pitch * filters * result_bytes : 0;
    shared_bytes = (cells.products() * 32 + table_bytes_per_filter(branches_of(layer))) * filters +
                   cells.planes * plane_cells * 16 + results +
                   bytes_for_moments(layer, 4 * groups, filters) + 512;
    blocks_per_sm = kWarpgroupsPerSm / groups;
    while (blocks_per_sm > 0 && shared_bytes > target.shared_bytes_per_block(blocks_per_sm))
      --blocks_per_sm;
    most_blocks = std::max<std::int64_t>(
        target.multiprocessors * blocks_per_sm / FilterTiles(branches_of(layer), filters).count(),
        1);
    if (gathers_moments(layer)) most_blocks = std::min(most_blocks, parts_of_moments(layer));
  }

  static constexpr std::int64_t kWarpgroupsPerSm = 4;  // What the registers allow.

  plan::Spatial output;
  plan::Spatial convolved{1, 1, 1};
  plan::Spatial tiles;  ///< Of one sample.
  std::int64_t groups, filters, per_sample, fragments, loaded_cells, plane_cells, cells_in_flight;
  bool on_wgmma;
  std::int64_t shared_bytes, blocks_per_sm;
  std::int64_t most_blocks;  ///< For each tile of filters.
};

double estimate(const plan::Layer& layer, const Target& target, const StemTile& tile) {
  constexpr std::int64_t kEpilogueCyclesPerFilter = 2;
  constexpr double kLoadedElementsPerCycle = 16;
  constexpr double kPooledTapsPerCycle = 100;
  constexpr double kFragmentCycles = 100;
  constexpr double kLoneGroupStretch = 3;
  const auto& conv = geometry_of(layer);
  const Cells cells(conv);
  const std::int64_t tiles =
      layer.input().extent.batch * tile.per_sample * ceil_div(conv.filters(), tile.filters);
  const std::int64_t blocks = tile.most_blocks * ceil_div(conv.filters(), tile.filters);
  const std::int64_t sm_tiles = ceil_div(tiles, std::min(blocks, target.multiprocessors));
  const std::int64_t side_by_side =
      std::min(tile.blocks_per_sm, ceil_div(blocks, target.multiprocessors));

  // With mma.sync, each of four warps reads 32 bytes of its 16 cells and of every filter.
  const double product = tile.on_wgmma
                             ? wgmma_cycles(tile.filters)
                             : real(4 * 32 * (16 + tile.filters)) / cost::kSharedBytesPerCycle;
  const double products = real(cells.products()) * product;
  const double epilogue = real(kEpilogueCyclesPerFilter * tile.filters);
  const double loading = real(tile.loaded_cells * cells.elements) / kLoadedElementsPerCycle;
  const std::optional<plan::Window> max_pool = stages_of(layer).max_pool;
  const double pooling =
      max_pool ? real(plan::volume(tile.output) * plan::volume(max_pool->kernel) * tile.filters) /
                     kPooledTapsPerCycle
               : 0;
  const double busy = real(tile.fragments) * products + loading + pooling;
  const double latency =
      cost::kLoadCycles *
          real(ceil_div(tile.loaded_cells, 128 * tile.groups * tile.cells_in_flight)) +
      real(ceil_div(tile.fragments, tile.groups)) * (products + 2 * epilogue + kFragmentCycles) +
      kLoneGroupStretch * (loading + pooling) / real(tile.groups);
  return cost::microseconds(layer, std::max(real(sm_tiles) * busy + latency / 2,
                                            real(ceil_div(sm_tiles, side_by_side)) * latency));
}

class StemTactic final : public Tactic {
 public:
  StemTactic(const plan::Layer& layer, const Target& target, const StemTile& tile)
      : Tactic(kStem.name,
               formatted("{}x{} groups={}", tile.output[1], tile.output[2], tile.groups),
               estimate(layer, target, tile)),
        tile_(tile) {}

  std::string source(const plan::Layer& layer) const override {
    const auto& conv = geometry_of(layer);
    const Cells cells(conv);
    const plan::Conversion conversion = stages_of(layer).conversion;
    KernelSource source(layer);
    source.lookups_in_shared_memory(layer);
    const FilterTiles tiles = filter_tiles(layer);
    source.begin("struct Product");
    if (tile_.on_wgmma)
      add_wgmma_constants(source, layer, branches_of(layer), tiles);
    else
      tiles.add_constants(source, layer, branches_of(layer));
    return source.end()
        .flag("kOnWgmma", tile_.on_wgmma)
        .flag("kChecksInput", narrows_its_input(layer))
        .window("kWindow", conv.window)
        .real("kInputScale", conversion.scale)
        .type("kInputPassesThrough", conversion.passes_through)
        .integer("kInputZeroPoint", conv.input_zero_point)
        .flag("kPooled", stages_of(layer).max_pool.has_value())
        .window("kPool", pool_of(layer))
        .spatial("kCellsBefore", cells.before)
        .spatial("kCellTaps", cells.taps)
        .integer("kPlanes", cells.planes)
        .spatial("kOutputTile", tile_.output)
        .spatial("kTile", tile_.convolved)
        .sizes("kTiles", tile_.tiles)
        .factor("kWidthFactor", std::gcd(conv.window.input[2], conv.window.stride[2]))
        .integer("kPlaneCells", tile_.plane_cells)
        .integer("kCellsInFlight", tile_.cells_in_flight)
        .integer("kGroups", tile_.groups)
        .integer("kSharedBytes", tile_.shared_bytes)
        .integer("kBlocksPerSm", tile_.blocks_per_sm)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    const FilterTiles tiles = filter_tiles(layer);
    const auto& conv = geometry_of(layer);
    Constants constants = tiles.pack_epilogue(branches_of(layer));
    constants.weights = pack_cell_weights(conv, tiles);
    return constants;
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    return {.blocks = std::min(tile_.most_blocks, samples * tile_.per_sample),
            .filter_tiles = filter_tiles(layer).count(),
            .threads = 128 * tile_.groups,
            .shared_bytes = tile_.shared_bytes};
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    const StemTile tile(layer, target, tile_.output, tile_.groups);
    if (gathers_moments(layer) || tile.blocks_per_sm == 0) return nullptr;
    return std::make_shared<StemTactic>(layer, target, tile);
  }

 private:
  FilterTiles filter_tiles(const plan::Layer& layer) const {
    return FilterTiles(branches_of(layer), tile_.filters).padding_with_zero_point();
  }

  StemTile tile_;
};

Verdict pool_fuses(const plan::Window& pool) {
  if (pool.kernel[0] != 1 || pool.stride[0] != 1 || pool.output[0] != pool.input[0])
    return Verdict::no("pools only within a plane, not in depth");
  if (plan::volume(pool.kernel) > kMostPoolTaps)
    return Verdict::no("pools at most {} taps; got {}", kMostPoolTaps, plan::volume(pool.kernel));
  for (const int axis : {1, 2}) {
    const std::int64_t last_start =
        (pool.output[axis] - 1) * pool.stride[axis] - pool.pad_before[axis];
    if (pool.dilation[axis] != 1 || pool.pad_before[axis] >= pool.kernel[axis] ||
        last_start >= pool.input[axis])
      return Verdict::no("needs a pool without dilation, whose every window touches the image");
  }
  return Verdict::yes();
}

bool takes(const plan::Layer& layer, const Target&) {
  const std::optional<ConvolutionStages> stages = as_convolution(layer);
  return stages && stages->branches.size() == 1 && !stages->gathers_sums &&
         stages->conv().channel_zero_points.empty();
}

Verdict applies(const plan::Layer& layer, const Target& target) {
  const auto& conv = geometry_of(layer);
  if (conv.groups != 1) return Verdict::no("needs one group; got {}", conv.groups);
  if (conv.channels_per_group() > kMostChannels)
    return Verdict::no("needs at most {} input channels; got {}", kMostChannels,
                       conv.channels_per_group());
  const Cells cells(conv);
  if (cells.elements > kMostCellElements)
    return Verdict::no("needs at most {} for channels x kernel depth x strides; got {}",
                       kMostCellElements, cells.elements);
  if (cells.products() > kMostProducts) return Verdict::no("needs a smaller window");
  const plan::Conversion conversion = stages_of(layer).conversion;
  const std::optional<plan::Window> max_pool = stages_of(layer).max_pool;
  // Outside this range, divide_by_scale() would overflow or underflow.
  if (!(conversion.scale > 1e-20F && conversion.scale < 1e20F))
    return Verdict::no("needs an input scale between 1e-20 and 1e20; got {}", conversion.scale);
  if (max_pool && gathers_moments(layer))
    return Verdict::no("gathers no statistics after a max-pool");
  if (max_pool)
    if (Verdict verdict = pool_fuses(*max_pool); !verdict) return verdict;
  // Last, so that the GPU is the reason only where the layer is not.
  if (target.sm == 90) return wgmma_applies(layer, target);
  if (!runs_on_tensor_cores(conv, target))
    return Verdict::no("needs tensor cores for {}", to_string(conv.operand_type));
  return weights_apply(conv);
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const plan::Spatial size = layer.first_output().extent.spatial;
  const auto even_parts = [](std::int64_t extent, std::int64_t most) {
    return ceil_div(extent, ceil_div(extent, most));
  };
  std::set<plan::Spatial> shapes;
  for (const std::int64_t height : {2, 4, 7, 8, 14, 16, 28})
    for (const std::int64_t width : {14, 28, 60, 124})
      shapes.insert({1, even_parts(size[1], height), even_parts(size[2], width)});
  Tactics found;
  for (const plan::Spatial& shape : shapes)
    for (const std::int64_t groups : {1, 2, 4})
      if (const StemTile tile(layer, target, shape, groups);
          tile.blocks_per_sm > 0 && groups <= tile.fragments)
        found.push_back(std::make_shared<StemTactic>(layer, target, tile));
  return found;
}

}  // namespace

const Family kStem{"stem", takes, applies, tactics};

}  // namespace qfuse::cuda
