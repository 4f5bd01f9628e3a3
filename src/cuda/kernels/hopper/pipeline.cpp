#include "cuda/kernels/hopper/pipeline.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cuda/kernels/hopper/filter_tiles.h"
#include "cuda/kernels/hopper/schedule.h"

namespace qfuse::cuda {
namespace {

/// Weights as they lie in shared memory, so that a stage is one plain copy:
/// [filter tile][load][tap of the load][column][chunk], with each tap's 16-byte pieces swizzled.
Tensor pack_weights(const plan::Convolution& conv, const FilterTiles& tiles,
                    std::int64_t chunk_bytes, std::int64_t taps_per_load) {
  const Tensor weights = as_multiplied(conv.weights);
  const std::int64_t taps = plan::volume(conv.window.kernel);
  const std::int64_t row_bytes = conv.channels_per_group() * size_of(weights.type());
  const std::int64_t chunks = ceil_div(row_bytes, chunk_bytes);
  const std::int64_t tap_bytes = tiles.width() * chunk_bytes;
  Tensor packed(DType::u8, {tiles.count(), taps * chunks, tap_bytes});
  for (std::int64_t column = 0; column < tiles.count() * tiles.width(); ++column) {
    const std::int64_t filter = tiles.filter_in_column(column);
    if (filter >= conv.filters()) continue;
    std::byte* tile = packed.bytes().data() + column / tiles.width() * taps * chunks * tap_bytes;
    const std::int64_t row = column % tiles.width() * chunk_bytes;
    const std::int64_t swizzle = row / 128 * 16 % chunk_bytes;
    for (std::int64_t tap = 0; tap < taps; ++tap)
      for (std::int64_t chunk = 0; chunk < chunks; ++chunk) {
        const std::int64_t load = tap / taps_per_load * chunks + chunk;
        std::byte* to = tile + (load * taps_per_load + tap % taps_per_load) * tap_bytes + row;
        const std::byte* from =
            weights.bytes().data() + (filter * taps + tap) * row_bytes + chunk * chunk_bytes;
        const std::int64_t length = std::min(chunk_bytes, row_bytes - chunk * chunk_bytes);
        for (std::int64_t byte = 0; byte < length; byte += 16)
          std::memcpy(to + (byte ^ swizzle), from + byte,
                      std::min<std::int64_t>(16, length - byte));
      }
  }
  return packed;
}

class PipelineTactic final : public Tactic {
 public:
  PipelineTactic(std::string_view family, const plan::Layer& layer, const Target& target,
                 const Schedule& schedule, std::shared_ptr<const Tiling> tiling)
      : Tactic(family, schedule.name(*tiling), cuda::estimate_us(layer, target, schedule, *tiling)),
        target_(target),
        schedule_(schedule),
        tiling_(std::move(tiling)) {}

  std::string source(const plan::Layer& layer) const override {
    KernelSource source = FilterTiles(layer, schedule_.tile_filters).source(layer);
    source.integer("kTeams", schedule_.crew.teams)
        .integer("kTeamGroups", schedule_.crew.groups)
        .integer("kFragments", schedule_.crew.fragments)
        .integer("kChunkBytes", schedule_.chunk_bytes)
        .integer("kSlabTaps", schedule_.slab_taps)
        .integer("kInputStages", schedule_.input_stages)
        .integer("kWeightStages", schedule_.weight_stages)
        .integer("kSplit", schedule_.split)
        .integer("kMulticast", schedule_.multicast)
        .integer("kSharedBytes", schedule_.shared_bytes)
        .integer("kBlocksPerSm", schedule_.leaves_room ? 2 : 1);
    tiling_->add_constants(source);
    return source.include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    const FilterTiles tiles(layer, schedule_.tile_filters);
    Constants constants = tiles.pack_epilogue(layer);
    constants.weights = pack_weights(std::get<plan::Convolution>(layer.operation), tiles,
                                     schedule_.chunk_bytes, tiling_->taps_per_load);
    return constants;
  }

  Grid grid(const plan::Layer&, std::int64_t samples) const override {
    return {.blocks = schedule_.workers(tiling_->count(samples), target_) * schedule_.split,
            .filter_tiles = schedule_.filter_tiles,
            .threads = schedule_.crew.threads(),
            .shared_bytes = schedule_.shared_bytes,
            .cluster = schedule_.split * schedule_.multicast};
  }

  std::optional<InputMap> input_map(const plan::Layer& layer, std::int64_t samples) const override {
    return tiling_->map(samples, schedule_.chunk_bytes / size_of(layer.input.type));
  }

 private:
  Target target_;
  Schedule schedule_;
  std::shared_ptr<const Tiling> tiling_;
};

}  // namespace

Verdict pipeline_applies(const plan::Layer& layer, const Target& target) {
  if (Verdict verdict = wgmma_applies(layer, target); !verdict) return verdict;
  const auto& conv = std::get<plan::Convolution>(layer.operation);
  if (conv.max_pool || layer.input.type != conv.operand_type)
    return Verdict::no("fuses no input conversion or max-pool");
  const std::int64_t element = size_of(layer.input.type);
  if (!layer.input.has_pixel_pitch() || layer.input.pixel_pitch() * element % 16 != 0 ||
      layer.input.offset * element % 16 != 0)
    return Verdict::no("needs a channels-last input whose pixels are aligned to 16 bytes");
  return Verdict::yes();
}

Tactics pipeline_tactics(std::string_view family, Tilings tilings, const plan::Layer& layer,
                         const Target& target) {
  Tactics found;
  for (const Crew& crew : crews())
    for (Tiling& each : tilings(layer, crew.tile_rows())) {
      const auto tiling = std::make_shared<const Tiling>(std::move(each));
      for (const Schedule& schedule : schedules(layer, target, crew, *tiling))
        found.push_back(std::make_shared<PipelineTactic>(family, layer, target, schedule, tiling));
    }
  return found;
}

}  // namespace qfuse::cuda
