#include <algorithm>
#include <map>
#include <set>

#include "core/elements.h"
#include "cuda/device/cost.h"
#include "cuda/device/fragments/filter_tiles.h"
#include "cuda/device/fragments/multiplier.h"
#include "cuda/device/sweep/sweep_search.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostChannels = 2048;  // Four for each thread of a block.

/// The layer's two stages.
struct Pair {
  explicit Pair(const plan::Layer& layer)
      : depthwise(geometry_of(layer.head())),
        projection(&layer.stages.back(), 1),
        pointwise(geometry_of(projection.front())) {}

  const plan::Convolution& depthwise;
  Branches projection;
  const plan::Convolution& pointwise;
};

/// How the 1x1 convolution's filters are shared out.
struct Projection {
  Multiplier multiplier;
  std::int64_t tile_filters;
  std::int64_t block_tiles;
  std::int64_t copies;  ///< Blocks for each tile of pixels.
  std::int64_t steps;   ///< Of 32 bytes, through a pixel's channels.
  std::int64_t table_bytes;

  Projection(const plan::Layer& layer, const Target& target, std::int64_t width,
             std::int64_t most_copies)
      : multiplier(Pair(layer).pointwise, target),
        tile_filters(width),
        table_bytes(table_bytes_per_filter(Pair(layer).projection)) {
    const plan::Convolution& conv = Pair(layer).pointwise;
    const std::int64_t tiles = ceil_div(conv.filters(), width);
    block_tiles = ceil_div(tiles, most_copies);
    copies = ceil_div(tiles, block_tiles);
    steps = ceil_div(conv.channels_per_group() * size_of(conv.operand_type), 32);
  }

  /// Of one filter's weights.
  std::int64_t column_bytes() const { return 32 * steps * multiplier.expansion(); }

  std::int64_t constant_bytes() const {
    return block_tiles * tile_filters * (column_bytes() + table_bytes);
  }

  std::int64_t shared_bytes(const PlaneSweep& sweep) const {
    return round_up(sweep.height() * sweep.width(), 16) * (32 * steps + 16) + constant_bytes();
  }

  SweepTailCost tail(const plan::Layer& layer, const PlaneSweep& sweep,
                     double epilogue_instructions) const {
    const std::int64_t tasks = ceil_div(sweep.height() * sweep.width(), 16) * block_tiles;
    // A product takes four issue slots, and 512 bytes of shared memory take 16 of the SM's four.
    const Multiplier::Cost step = multiplier.cost(1, tile_filters);
    const double multiplying =
        real(steps) * std::max({real(8 + tile_filters), step.product_cycles, step.instructions});
    constexpr double kTaskInstructions = 45;
    constexpr double kTaskCycles = 100;
    constexpr double kTaskWithOperandsCycles = 500;
    const double per_task =
        multiplying + real(tile_filters) / 2 * (epilogue_instructions + 1) + kTaskInstructions;
    return {
        .instructions = real(tasks) * per_task,
        .cycles = real(ceil_div(tasks, sweep.threads / 32)) *
                  (2 * per_task +
                   (layer.stages.back().operands.empty() ? kTaskCycles : kTaskWithOperandsCycles)),
        .shared_bytes = shared_bytes(sweep),
        .constant_bytes = constant_bytes(),
        .registers = std::max<std::int64_t>(tile_filters - 4 * sweep.columns, 8) +
                     (multiplier.on_tensor_cores() ? 0 : 16),
        .copies = copies};
  }
};

/// The layout of Shared::weights in separable.cuh, for all tiles of all copies.
void pack_projection(const plan::Convolution& conv, const FilterTiles& tiles,
                     const Projection& projection, std::byte* packed) {
  const Tensor weights = projection.multiplier.weights_of(conv);
  const std::int64_t row_bytes = std::ssize(weights.bytes()) / conv.filters();
  std::vector<std::byte> padded(projection.column_bytes());
  for (std::int64_t column = 0; column < tiles.count() * tiles.width(); ++column) {
    const std::int64_t filter = tiles.filter_in_column(column);
    if (filter >= conv.filters()) continue;
    std::copy_n(&weights.bytes()[filter * row_bytes], row_bytes, padded.begin());
    const std::int64_t in_tile = column % tiles.width();
    projection.multiplier.pack_column(padded, in_tile, tiles.width(),
                                      packed + (column - in_tile) * projection.column_bytes());
  }
}

class SeparableTactic final : public Tactic {
 public:
  SeparableTactic(const PricedSweep& priced, const Projection& projection)
      : Tactic(kSeparable.name,
               formatted("{} filters={}x{}{}", priced.sweep.name(), projection.block_tiles,
                         projection.tile_filters, projection.multiplier.settings()),
               priced.microseconds),
        sweep_(priced.sweep),
        projection_(projection) {}

  bool changes_cores() const override { return sweep_.diagonal; }

  std::string source(const plan::Layer& layer) const override {
    const Pair pair(layer);
    KernelSource source(layer);
    sweep_.define(source, layer);
    FilterTiles(pair.projection, projection_.tile_filters)
        .add_constants(source.begin("struct Product"), layer, pair.projection);
    projection_.multiplier.add_constants(source);
    return source.end()
        .integer("kBlockTiles", projection_.block_tiles)
        .integer("kSharedBytes", grid(layer, 1).shared_bytes)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    const Pair pair(layer);
    const EpilogueCode middle = translate_epilogue(layer.head());
    const FilterTiles tiles(pair.projection, projection_.tile_filters);
    Constants constants = tiles.pack_epilogue(pair.projection);

    // The last copy may have tiles past the last filter, which it loads but does not use.
    const std::int64_t all_tiles = projection_.copies * projection_.block_tiles;
    constants.tables.resize(constants.tables.size() / tiles.count() * all_tiles);
    const Tensor first = sweep_.pack(pair.depthwise, middle.tables);
    const std::int64_t first_bytes = std::ssize(first.bytes());
    constants.weights =
        Tensor(DType::u8, {first_bytes + all_tiles * tiles.width() * projection_.column_bytes()});
    std::ranges::copy(first.bytes(), constants.weights.bytes().begin());
    pack_projection(pair.pointwise, tiles, projection_,
                    constants.weights.bytes().data() + first_bytes);
    return constants;
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    const plan::Convolution& depthwise = Pair(layer).depthwise;
    return {.blocks = sweep_.blocks(depthwise, samples),
            .filter_tiles = projection_.copies,
            .threads = sweep_.threads,
            .shared_bytes = sweep_.shared_bytes(depthwise) + projection_.shared_bytes(sweep_)};
  }

 private:
  PlaneSweep sweep_;
  Projection projection_;
};

bool takes(const plan::Layer& layer, const Target&) {
  const auto* depthwise = layer.head().as<plan::Convolution>();
  const auto* pointwise = layer.stages.back().as<plan::Convolution>();
  return layer.stages.size() == 2 && depthwise && plan::is_depthwise(*depthwise) && pointwise &&
         plan::is_per_pixel(*pointwise) && !layer.head().outputs.front().is_stored;
}

Verdict applies(const plan::Layer& layer, const Target&) {
  const Pair pair(layer);
  if (pair.pointwise.operand_type == DType::f32)
    return Verdict::no("needs INT8, FP8, FP16 or BF16 between the convolutions")
        .unless("quantize the tensor between them and the 1x1 weights, or add --fp16");
  if (pair.depthwise.filters() > kMostChannels)
    return Verdict::no("needs at most {} channels between the convolutions; got {}", kMostChannels,
                       pair.depthwise.filters());
  if (Verdict verdict = weights_apply(pair.pointwise); !verdict) return verdict;
  return sweep_applies(layer);
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const Pair pair(layer);
  const std::int64_t filters = pair.pointwise.filters();
  const std::int64_t slice = round_up(pair.depthwise.filters(), 16 / size_of(layer.input().type));
  const double epilogue_instructions = cost::instructions(layer.stages.back().epilogue);

  // Each shape of sweep keeps only the projection that suits it best.
  std::map<std::string, std::shared_ptr<const Tactic>> best;
  for (const std::int64_t width : {16, 32, 64}) {
    if (3 * round_up(filters, width) > 4 * round_up(filters, 16)) continue;
    std::set<std::int64_t> tried;
    for (const std::int64_t most_copies : {1, 2, 4, 8}) {
      const Projection projection(layer, target, width, most_copies);
      if (!tried.insert(projection.copies).second) continue;
      const auto tail = [&](const PlaneSweep& sweep) {
        return projection.tail(layer, sweep, epilogue_instructions);
      };
      for (const PricedSweep& priced : search_sweeps(
               {layer, pair.depthwise, layer.head().epilogue, target, {slice}, 128, tail})) {
        auto& rival = best[formatted("{} {}", priced.sweep.name(), projection.copies > 1)];
        if (!rival || priced.microseconds < rival->estimate_us())
          rival = std::make_shared<SeparableTactic>(priced, projection);
      }
    }
  }
  Tactics found;
  for (const auto& [shape, tactic] : best) found.push_back(tactic);
  return found;
}

}  // namespace

const Family kSeparable{"separable", takes, applies, tactics};

}  // namespace qfuse::cuda
