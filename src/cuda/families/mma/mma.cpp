// The mma and cuda_cores families: the host side of tiled.cuh.

#include <algorithm>

#include "cuda/device/fragments/filter_tiles.h"
#include "cuda/device/fragments/groups.h"
#include "cuda/device/tiled/tile.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

class TiledTactic final : public Tactic {
 public:
  TiledTactic(const BlockTile& tile, const Multiplier& multiplier)
      : Tactic(multiplier.on_tensor_cores() ? kMma.name : kCudaCores.name,
               tile.name() + multiplier.settings(), tile.estimate_us),
        tile_(tile),
        multiplier_(multiplier) {}

  std::string source(const plan::Layer& layer) const override {
    KernelSource source(layer);
    source.begin("struct Product");
    FilterTiles(branches_of(layer), tile_.tile_filters)
        .add_constants(source, layer, branches_of(layer));
    multiplier_.add_constants(source);
    return source.window("kGathered", tile_.window.gathered)
        .window("kShifted", tile_.window.shifted)
        .integer("kHaloRows", tile_.window.halo_rows)
        .integer("kPieceBytes", tile_.piece_bytes)
        .integer("kTapPieces", tile_.tap_pieces)
        .integer("kFragments", tile_.fragments)
        .integer("kWarpRows", tile_.warp_rows)
        .integer("kBlockTiles", tile_.block_tiles)
        .integer("kChunkBytes", tile_.chunk_bytes)
        .integer("kLoads", tile_.loads())
        .integer("kStages", tile_.stages)
        .integer("kEarlyFragments", tile_.early_fragments)
        .integer("kBlocksPerSm", tile_.blocks_per_sm)
        .integer("kSharedBytes", tile_.shared_bytes)
        .end()
        .include(family());
  }

  /// Weights are [filter block][load][Stage::weights], so that a stage is one plain copy.
  Constants pack(const plan::Layer& layer) const override {
    const FilterTiles tiles(branches_of(layer), tile_.tile_filters);
    Constants constants = tiles.pack_epilogue(branches_of(layer));
    // The last block may have tiles past the last filter, which it loads but does not finish.
    constants.tables.resize(constants.tables.size() / tiles.count() * tile_.filter_blocks() *
                            tile_.block_tiles);
    constants.weights =
        Tensor(DType::u8, {tile_.filter_blocks(), tile_.loads(), tile_.weight_bytes(multiplier_)});
    std::size_t index = 0;
    for (const plan::Stage& branch : branches_of(layer))
      pack_filters(geometry_of(branch), tiles, tiles.first_column(index++), constants.weights);
    return constants;
  }

  Grid grid(const plan::Layer&, std::int64_t samples) const override {
    return {.blocks = tile_.blocks(samples),
            .threads = tile_.threads(),
            .shared_bytes = tile_.shared_bytes};
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer, const Target&) const override {
    const std::optional<BlockTile> tile = tile_.resized(layer);
    return tile ? std::make_shared<TiledTactic>(*tile, multiplier_) : nullptr;
  }

 private:
  /// Packs one branch, whose columns start at `first_column`.
  void pack_filters(const plan::Convolution& conv, const FilterTiles& tiles,
                    std::int64_t first_column, Tensor& packed) const {
    const Tensor weights = multiplier_.weights_of(conv);
    const std::int64_t scale = multiplier_.expansion();
    const std::int64_t width = tiles.width();
    const std::int64_t shifts = tile_.window.shifted_taps();
    const std::int64_t taps = plan::volume(conv.window.kernel);
    const std::int64_t tap_bytes = scale * group_bytes(conv);
    const std::int64_t chunk_bytes = scale * tile_.chunk_bytes;
    for (std::int64_t own = 0; own < round_up(conv.filters(), 4 * tiles.run()); ++own) {
      const std::int64_t filter = tiles.filter_in_column(own);
      if (filter >= conv.filters()) continue;
      const std::int64_t column = first_column + own;
      const std::int64_t block = column / width / tile_.block_tiles;
      const std::int64_t block_tile = column / width % tile_.block_tiles;
      const std::int64_t start =
          group_start(conv, filter) - load_start(conv, own / width * width, tile_.piece_bytes);
      for (std::int64_t shift = 0; shift < shifts; ++shift) {
        // The weights that meet the line of a pixel's gathered input.
        std::vector<std::byte> line(tile_.loads() * chunk_bytes);
        for (std::int64_t tap = 0; tap < taps / shifts; ++tap)
          std::copy_n(&weights.bytes()[(filter * taps + tap * shifts + shift) * tap_bytes],
                      tap_bytes,
                      &line[scale * (tap * tile_.tap_pieces * tile_.piece_bytes + start)]);
        for (std::int64_t load = 0; load < tile_.loads(); ++load) {
          const std::int64_t chunk =
              ((block * tile_.loads() + load) * tile_.block_tiles + block_tile) * shifts + shift;
          multiplier_.pack_column(std::span(line).subspan(load * chunk_bytes, chunk_bytes),
                                  column % width, width,
                                  &packed.bytes()[chunk * width * chunk_bytes]);
        }
      }
    }
  }

  BlockTile tile_;
  Multiplier multiplier_;
};

bool is_one_product(const plan::Layer& layer) {
  const std::optional<ConvolutionStages> stages = as_convolution(layer);
  return stages && !stages->gathers_sums && stages->conv().channel_zero_points.empty();
}

bool tensor_cores_take(const plan::Layer& layer, const Target& target) {
  return is_one_product(layer) && runs_on_tensor_cores(geometry_of(layer), target) &&
         target.sm != 90;
}

bool cuda_cores_take(const plan::Layer& layer, const Target& target) {
  return is_one_product(layer) && !runs_on_tensor_cores(geometry_of(layer), target);
}

Verdict applies(const plan::Layer& layer, const Target&) {
  const plan::Convolution& conv = geometry_of(layer);
  if (converts_or_pools(layer)) return Verdict::no("fuses no input conversion or max-pool");
  if (branches_of(layer).size() == 1 && plan::is_depthwise(conv))
    return Verdict::no("needs more than one channel in a group");
  for (const plan::Stage& branch : branches_of(layer))
    if (Verdict verdict = weights_apply(geometry_of(branch)); !verdict) return verdict;
  if (!layer.input().has_pixel_pitch() || pixel_alignment(layer.input()) < 4)
    return Verdict::no("needs a channels-last input whose pixels are aligned to 4 bytes")
        .unless("make the channels before its part of the Concat, Split or Slice a multiple of 16");
  return Verdict::yes();
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const Multiplier multiplier(geometry_of(layer), target);
  Tactics found;
  for (const BlockTile& tile : search_block_tiles(layer, target))
    found.push_back(std::make_shared<TiledTactic>(tile, multiplier));
  return found;
}

}  // namespace

const Family kMma{"mma", tensor_cores_take, applies, tactics};
const Family kCudaCores{"cuda_cores", cuda_cores_take, applies, tactics};

}  // namespace qfuse::cuda
