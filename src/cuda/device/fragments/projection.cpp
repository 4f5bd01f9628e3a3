#include "cuda/device/fragments/projection.h"

#include <algorithm>
#include <iterator>
#include <utility>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/device/cost.h"

namespace qfuse::cuda {

Projection::Projection(const plan::Stage& stage, const Target& target, std::int64_t width,
                       std::int64_t most_copies)
    : multiplier(geometry_of(stage), target),
      tile_filters(width),
      table_bytes(table_bytes_per_filter({&stage, 1})) {
  const plan::Convolution& conv = geometry_of(stage);
  const std::int64_t tiles = ceil_div(conv.filters(), width);
  block_tiles = ceil_div(tiles, most_copies);
  copies = ceil_div(tiles, block_tiles);
  steps = ceil_div(conv.channels_per_group() * size_of(conv.operand_type), 32);
}

double Projection::task_instructions(const plan::Stage& stage) const {
  constexpr double kSetupInstructions = 45;
  // A product takes four issue slots, and 512 bytes of shared memory take 16 of the SM's four.
  const Multiplier::Cost step = multiplier.cost(1, tile_filters);
  return real(steps) * std::max({real(8 + tile_filters), step.product_cycles, step.instructions}) +
         real(tile_filters) / 2 * (cost::instructions(stage.epilogue) + 1) + kSetupInstructions;
}

double Projection::task_cycles(const plan::Stage& stage) const {
  constexpr double kLatencyCycles = 100;
  constexpr double kOperandLatencyCycles = 500;
  return 2 * task_instructions(stage) +
         (stage.operands.empty() ? kLatencyCycles : kOperandLatencyCycles);
}

void Projection::define(KernelSource& source, std::string_view name, const plan::Layer& layer,
                        const plan::Stage& stage) const {
  FilterTiles({&stage, 1}, tile_filters)
      .add_constants(source.begin(formatted("struct {}", name)), layer, {&stage, 1});
  multiplier.add_constants(source);
  source.end();
}

Constants Projection::pack(const plan::Stage& stage, Constants before) const {
  const plan::Convolution& conv = geometry_of(stage);
  const FilterTiles tiles({&stage, 1}, tile_filters);
  Constants own = tiles.pack_epilogue({&stage, 1});

  // The last copy may have tiles past the last filter, which it loads but does not use.
  const std::int64_t all_tiles = copies * block_tiles;
  own.tables.resize(own.tables.size() / tiles.count() * all_tiles);
  Constants constants = std::move(before);
  std::ranges::copy(own.tables, std::back_inserter(constants.tables));
  std::ranges::copy(own.corrections, std::back_inserter(constants.corrections));
  const Tensor first = std::move(constants.weights);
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

std::vector<std::int64_t> projection_widths(const plan::Stage& stage) {
  const std::int64_t filters = geometry_of(stage).filters();
  std::vector<std::int64_t> widths{16, 32, 64};
  std::erase_if(widths, [&](std::int64_t width) {
    return 3 * round_up(filters, width) > 4 * round_up(filters, 16);
  });
  return widths;
}

}  // namespace qfuse::cuda
