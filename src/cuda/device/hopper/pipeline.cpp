#include "cuda/device/hopper/pipeline.h"

#include <utility>

#include "cuda/device/cost.h"
#include "cuda/device/fragments/multiplier.h"
#include "cuda/device/hopper/wgmma.h"

namespace qfuse::cuda {
namespace {

class OneProduct final : public PipelineTactic {
 public:
  using PipelineTactic::PipelineTactic;

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer, const Target&) const override {
    return retiled(*this, layer);
  }
};

}  // namespace

void add_pipeline_constants(KernelSource& source, const Schedule& schedule, const Tiling& tiling) {
  source.integer("kProductFilters", schedule.product_filters)
      .integer("kChunks", schedule.chunks)
      .integer("kTeams", schedule.layout.teams)
      .integer("kTeamGroups", schedule.layout.groups)
      .integer("kFragments", schedule.layout.fragments)
      .integer("kChunkBytes", schedule.chunk_bytes)
      .integer("kSummedLoads", schedule.summed_loads)
      .integer("kSlabTaps", schedule.slab_taps)
      .integer("kInputStages", schedule.input_stages)
      .integer("kWeightStages", schedule.weight_stages)
      .integer("kSplit", schedule.split)
      .integer("kMulticast", schedule.multicast)
      .integer("kSharedBytes", schedule.shared_bytes)
      .integer("kBlocksPerSm", schedule.leaves_room ? 2 : 1);
  tiling.add_constants(source);
}

PipelineTactic::PipelineTactic(std::string_view family, std::string settings, double estimate_us,
                               const Target& target, const Schedule& schedule,
                               std::shared_ptr<const Tiling> tiling)
    : Tactic(family, std::move(settings), estimate_us),
      target_(target),
      schedule_(schedule),
      tiling_(std::move(tiling)) {}

bool PipelineTactic::can_run_backwards(const plan::Layer& layer) const {
  // Moments are closed sample by sample, in rising order.
  return !gathers_moments(layer) && !tiling_->consecutive;
}

KernelSource PipelineTactic::constants(const plan::Layer& layer) const {
  KernelSource source(layer);
  source.lookups_in_shared_memory(layer);
  const Branches stages = branches_of(layer);
  add_wgmma_constants(source.begin("struct Product"), layer, stages, schedule_.tiles(stages));
  add_pipeline_constants(source, schedule_, *tiling_);
  return source.end();
}

std::string PipelineTactic::source(const plan::Layer& layer) const {
  return constants(layer).include(family());
}

Constants PipelineTactic::pack(const plan::Layer& layer) const {
  Constants constants = schedule_.tiles(branches_of(layer)).pack_epilogue(branches_of(layer));
  constants.weights = pack_weights(branches_of(layer), schedule_, tiling_->taps_per_load);
  return constants;
}

Grid PipelineTactic::grid(const plan::Layer&, std::int64_t samples) const {
  return {.blocks = schedule_.workers(tiling_->count(samples), target_) * schedule_.split,
          .filter_tiles = schedule_.filter_tiles,
          .threads = schedule_.layout.threads(),
          .shared_bytes = schedule_.shared_bytes,
          .cluster = schedule_.split * schedule_.multicast};
}

std::optional<InputMap> PipelineTactic::input_map(const plan::Layer& layer,
                                                  std::int64_t samples) const {
  return tiling_->map(samples, schedule_.chunk_bytes / size_of(layer.input().type));
}

bool PipelineTactic::retile(const plan::Layer& layer) {
  if (!tiling_->resized || gathers_moments(layer)) return false;
  std::optional<Tiling> other = tiling_->resized(layer);
  if (!other || other->load_rows != tiling_->load_rows ||
      other->taps_per_load != tiling_->taps_per_load)
    return false;
  tiling_ = std::make_shared<const Tiling>(*std::move(other));
  // A small layer has stages for few tiles, so further tiles are better off in a second block.
  Schedule doubled = schedule_;
  doubled.blocks_per_sm = 2;
  const std::int64_t tiles = tiling_->count(layer.input().extent.batch);
  const std::int64_t rounds = ceil_div(tiles, schedule_.workers(tiles, target_));
  if (schedule_.leaves_room && schedule_.blocks_per_sm == 1 && rounds > schedule_.layout.teams &&
      schedule_.input_stages < 2 * schedule_.loads * schedule_.layout.teams)
    schedule_ = doubled;
  return true;
}

bool pipeline_takes(const plan::Layer& layer, const Target& target) {
  const std::optional<ConvolutionStages> stages = as_convolution(layer);
  return stages && !stages->gathers_sums && stages->conv().channel_zero_points.empty() &&
         target.sm == 90 && runs_on_tensor_cores(stages->conv(), target);
}

Verdict pipeline_applies(const plan::Layer& layer, const Target& target) {
  if (converts_or_pools(layer)) return Verdict::no("fuses no input conversion or max-pool");
  if (Verdict verdict = wgmma_applies(layer, target); !verdict) return verdict;
  // Zero weights would spread a NaN to other channels, and the depthwise family is faster.
  if (const plan::Convolution& conv = geometry_of(layer); branches_of(layer).size() == 1 &&
                                                          plan::is_depthwise(conv) &&
                                                          !is_integer_code(conv.operand_type))
    return Verdict::no("needs more than one channel in a group of floats");
  if (!has_aligned_pixels(layer.input()))
    return Verdict::no("needs a channels-last input whose pixels are aligned to 16 bytes")
        .unless("make the channels before its part of the Concat, Split or Slice a multiple of 16");
  return Verdict::yes();
}

Tactics pipeline_tactics(std::string_view family, Tilings tilings, const plan::Layer& layer,
                         const Target& target) {
  Tactics found;
  for (const WarpgroupLayout& layout : warpgroup_layouts())
    for (Tiling& each : tilings(layer, layout.tile_rows())) {
      if (target.needs_flexible_tactics && !each.resized) continue;
      const auto tiling = std::make_shared<const Tiling>(std::move(each));
      for (const Schedule& schedule : schedules(layer, target, layout, *tiling)) {
        const double cycles = estimate_cycles(layer, target, schedule, *tiling);
        const double microseconds = cost::microseconds(layer, cycles, tiling->reread_bytes);
        found.push_back(std::make_shared<OneProduct>(family, schedule.name(*tiling), microseconds,
                                                     target, schedule, tiling));
      }
    }
  return found;
}

}  // namespace qfuse::cuda
