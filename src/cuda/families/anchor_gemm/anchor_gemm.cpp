#include <algorithm>
#include <iterator>
#include <utility>

#include "cuda/device/cost.h"
#include "cuda/device/hopper/pipeline.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kWidestTile = 128;  // A thread decodes several pixels of it at once.

class AnchorTactic final : public PipelineTactic {
 public:
  using PipelineTactic::PipelineTactic;

  std::string source(const plan::Layer& layer) const override {
    const plan::Axis axis = plan::adjacent_spatial_axis(layer.first_output()).value();
    plan::Axes places = layer.first_output().extent;
    const std::int64_t fields = std::exchange(plan::along(places, axis), 1);
    return constants(layer)
        .integer("kFields", fields)
        .sizes("kPlaces", places.spatial)
        .integer("kFieldAxis", static_cast<std::int64_t>(axis))
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    Constants constants = PipelineTactic::pack(layer);
    std::ranges::copy(padded_tables(layer.stages.back(), 1), std::back_inserter(constants.tables));
    return constants;
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer, const Target&) const override {
    return retiled(*this, layer);
  }
};

/// What the elementwise stage adds to a tile of filters: each warp's WarpResults, and its pass.
AddedCost cost_of_decoding(const plan::Stage& decode, const WarpgroupLayout& layout,
                           std::int64_t filters) {
  constexpr double kInstructionsOfAnAccess = 3;
  const double instructions =
      cost::instructions(decode.epilogue) +
      kInstructionsOfAnAccess * real(1 + std::ssize(decode.operands) + std::ssize(decode.outputs));
  return {.shared_bytes = 64 * layout.teams * layout.groups * (filters + 16) * 4 + 16,
          .epilogue_cycles = real(64 * filters) * instructions / cost::kLanes};
}

bool takes(const plan::Layer& layer, const Target& target) {
  return layer.stages.size() == 2 && layer.stages.back().as<plan::Pointwise>() &&
         kImplicitGemm.takes(layer.head(), target);
}

Verdict applies(const plan::Layer& layer, const Target& target) {
  return kImplicitGemm.applies(layer.head(), target);
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  Tactics found;
  for (const WarpgroupLayout& layout : warpgroup_layouts()) {
    if (layout.fragments > 1) continue;
    const auto tiling =
        std::make_shared<const Tiling>(gathered_tilings(layer, layout.tile_rows()).front());
    for (std::int64_t filters = 32; filters <= kWidestTile; filters += 32) {
      const AddedCost added = cost_of_decoding(layer.stages.back(), layout, filters);
      for (const Schedule& schedule : schedules(layer, target, layout, *tiling, added)) {
        if (schedule.tile_filters != filters || schedule.split * schedule.multicast > 1) continue;
        const double cycles = estimate_cycles(layer, target, schedule, *tiling, added);
        found.push_back(std::make_shared<AnchorTactic>(kAnchorGemm.name, schedule.name(*tiling),
                                                       cost::microseconds(layer, cycles), target,
                                                       schedule, tiling));
      }
    }
  }
  return found;
}

}  // namespace

const Family kAnchorGemm{"anchor_gemm", takes, applies, tactics};

}  // namespace qfuse::cuda
