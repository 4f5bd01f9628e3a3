#include "cuda/device/fragments/projection.h"

#include <algorithm>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/device/cost.h"

namespace qfuse::cuda {
namespace {

Branches last_stage(const plan::Layer& layer) { return {&layer.stages.back(), 1}; }

}  // namespace

Projection::Projection(const plan::Layer& layer, const Target& target, std::int64_t width,
                       std::int64_t most_copies)
    : multiplier(geometry_of(layer.stages.back()), target),
      tile_filters(width),
      table_bytes(table_bytes_per_filter(last_stage(layer))) {
  const plan::Convolution& conv = geometry_of(layer.stages.back());
  const std::int64_t tiles = ceil_div(conv.filters(), width);
  block_tiles = ceil_div(tiles, most_copies);
  copies = ceil_div(tiles, block_tiles);
  steps = ceil_div(conv.channels_per_group() * size_of(conv.operand_type), 32);
}

double Projection::task_instructions(const plan::Layer& layer) const {
  constexpr double kSetupInstructions = 45;
  // A product takes four issue slots, and 512 bytes of shared memory take 16 of the SM's four.
  const Multiplier::Cost step = multiplier.cost(1, tile_filters);
  return real(steps) * std::max({real(8 + tile_filters), step.product_cycles, step.instructions}) +
         real(tile_filters) / 2 * (cost::instructions(layer.stages.back().epilogue) + 1) +
         kSetupInstructions;
}

double Projection::task_cycles(const plan::Layer& layer) const {
  constexpr double kLatencyCycles = 100;
  constexpr double kOperandLatencyCycles = 500;
  return 2 * task_instructions(layer) +
         (layer.stages.back().operands.empty() ? kLatencyCycles : kOperandLatencyCycles);
}

void Projection::define(KernelSource& source, const plan::Layer& layer) const {
  FilterTiles(last_stage(layer), tile_filters)
      .add_constants(source.begin("struct Product"), layer, last_stage(layer));
  multiplier.add_constants(source);
  source.end();
}

Constants Projection::pack(const plan::Layer& layer, const Tensor& first) const {
  const plan::Convolution& conv = geometry_of(layer.stages.back());
  const FilterTiles tiles(last_stage(layer), tile_filters);
  Constants constants = tiles.pack_epilogue(last_stage(layer));

  // The last copy may have tiles past the last filter, which it loads but does not use.
  const std::int64_t all_tiles = copies * block_tiles;
  constants.tables.resize(constants.tables.size() / tiles.count() * all_tiles);
  constants.weights =
      Tensor(DType::u8, {std::ssize(first.bytes()) + all_tiles * tile_filters * column_bytes()});
  std::byte* const packed =
      &*std::ranges::copy(first.bytes(), constants.weights.bytes().begin()).out;

  const Tensor weights = multiplier.weights_of(conv);
  const std::int64_t row_bytes = std::ssize(weights.bytes()) / conv.filters();
  std::vector<std::byte> padded(column_bytes());
  for (std::int64_t column = 0; column < tiles.count() * tile_filters; ++column) {
    const std::int64_t filter = tiles.filter_in_column(column);
    if (filter >= conv.filters()) continue;
    std::copy_n(&weights.bytes()[filter * row_bytes], row_bytes, padded.begin());
    const std::int64_t in_tile = column % tile_filters;
    multiplier.pack_column(padded, in_tile, tile_filters,
                           packed + (column - in_tile) * column_bytes());
  }
  return constants;
}

std::vector<std::int64_t> projection_widths(const plan::Layer& layer) {
  const std::int64_t filters = geometry_of(layer.stages.back()).filters();
  std::vector<std::int64_t> widths{16, 32, 64};
  std::erase_if(widths, [&](std::int64_t width) {
    return 3 * round_up(filters, width) > 4 * round_up(filters, 16);
  });
  return widths;
}

}  // namespace qfuse::cuda
