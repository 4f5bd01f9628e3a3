#include <algorithm>
#include <iterator>

#include "cuda/device/cost.h"
#include "cuda/device/hopper/pipeline.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

/// Null unless it has one.
const plan::Stage* reordering_of(const plan::Layer& layer) {
  return layer.stages[1].as<plan::Resampling>() ? &layer.stages[1] : nullptr;
}
const plan::Stage* norm_of(const plan::Layer& layer) {
  return plan::standardizes_pixels(layer.stages.back()) ? &layer.stages.back() : nullptr;
}

/// For each row of a sample, where the reordering puts it.
std::vector<std::int32_t> places_of_rows(const plan::Stage& reordering) {
  const auto& table = reordering.as<plan::Resampling>()->axes[0].table;
  std::vector<std::int32_t> places(table.size());
  for (std::int32_t place = 0; const plan::Resampling::Tap& tap : table)
    places[tap.offset / reordering.input.stride.channels] = place++;
  return places;
}

class TokenTactic final : public PipelineTactic {
 public:
  TokenTactic(const plan::Layer& layer, double estimate_us, const Target& target,
              const Schedule& schedule, const std::shared_ptr<const Tiling>& tiling)
      : PipelineTactic(kTokenGemm.name, schedule.name(*tiling), estimate_us, target, schedule,
                       tiling),
        columns_(schedule.filter_tiles * schedule.tile_filters),
        weight_bytes_(schedule.filter_tiles * schedule.slabs(*tiling) * schedule.slab_bytes()),
        cluster_(norm_of(layer) ? schedule.filter_tiles : 1) {}

  std::string source(const plan::Layer& layer) const override {
    const plan::Stage* reordering = reordering_of(layer);
    const plan::Stage* norm = norm_of(layer);
    const std::vector<plan::View>& results = layer.head().outputs;
    const auto source = std::ranges::find_if(results, [&](const plan::View& result) {
      return result.buffer == layer.stages[1].input.buffer &&
             result.offset == layer.stages[1].input.offset;
    });
    // The reordered rows, as pixels of the product.
    plan::View reordered = *source;
    std::int64_t reordered_as = -1;
    if (reordering) {
      const plan::View& rows = reordering->outputs.front();
      reordered =
          plan::View::channels_last(rows.buffer, rows.type, source->extent, rows.stride.channels);
      reordered.offset = rows.offset;
      if (rows.is_stored) reordered_as = std::ranges::count_if(results, &plan::View::is_stored);
    }
    return constants(layer)
        .integer("kSource", source - results.begin())
        .integer("kPeriod", reordering ? reordering->input.extent.channels : 1)
        .integer("kWeightBytes", weight_bytes_)
        .view("kReordered", reordered)
        .integer("kReorderedAs", reordered_as)
        .flag("kNormalizes", norm != nullptr)
        .integer("kNormStage", norm ? index_of(*norm, layer) : 0)
        .real("kEpsilon", norm ? norm->as<plan::Reduction>()->epsilon : 0)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    Constants constants = PipelineTactic::pack(layer);
    if (const plan::Stage* norm = norm_of(layer))
      std::ranges::copy(padded_tables(*norm, columns_), std::back_inserter(constants.tables));
    if (const plan::Stage* reordering = reordering_of(layer)) {
      const std::vector<std::int32_t> places = places_of_rows(*reordering);
      const std::span<const std::byte> added = std::as_bytes(std::span(places));
      Tensor weights(DType::u8, {weight_bytes_ + std::ssize(added)});
      std::ranges::copy(added,
                        std::ranges::copy(constants.weights.bytes(), weights.bytes().begin()).out);
      constants.weights = std::move(weights);
    }
    return constants;
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    Grid grid = PipelineTactic::grid(layer, samples);
    grid.filter_cluster = cluster_;
    return grid;
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer, const Target&) const override {
    return reordering_of(layer) ? nullptr : retiled(*this, layer);
  }

 private:
  std::int64_t columns_;
  std::int64_t weight_bytes_;
  std::int64_t cluster_;
};

/// What a norm adds to a tile of filters: TokenMemory, and its passes over the sums.
AddedCost cost_of_norm(const plan::Stage* norm, const WarpgroupLayout& layout,
                       const FilterTiles& tiles) {
  constexpr double kInstructionsOfStatistics = 5;  // For an element.
  constexpr double kExchangeCycles = 400;
  if (!norm) return {};
  const std::int64_t warps = tiles.count() > 1 ? 4 * layout.teams * layout.groups : 1;
  const std::int64_t tables = count_tables(norm->epilogue);
  AddedCost added{.shared_bytes = 2 * warps * (128 * tiles.count() * layout.fragments + 16) +
                                  4 * std::max<std::int64_t>(tables, 1) * tiles.width() + 16};
  added.epilogue_cycles = real(64 * layout.fragments * tiles.width()) *
                          (kInstructionsOfStatistics + cost::instructions(norm->epilogue)) /
                          cost::kLanes;
  if (tiles.count() > 1) added.epilogue_cycles += kExchangeCycles / real(layout.groups);
  return added;
}

/// Clusters lie within groups of 16 or 18 multiprocessors, and a few groups are smaller.
std::int64_t clusters_that_fit(const Schedule& schedule, const Target& target) {
  const std::int64_t usable =
      schedule.filter_tiles > 2 ? target.multiprocessors * 10 / 11 : target.multiprocessors;
  return usable * schedule.blocks_per_sm / schedule.filter_tiles;
}

bool takes(const plan::Layer& layer, const Target&) {
  return layer.stages.size() > 1 && layer.head().as<plan::Convolution>() &&
         layer.stages.size() == 1U + (reordering_of(layer) ? 1 : 0) + (norm_of(layer) ? 1 : 0);
}

Verdict applies(const plan::Layer& layer, const Target& target) {
  return kImplicitGemm.applies(layer.head(), target);
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const std::int64_t most_in_cluster = target.is_partition ? 2 : 8;
  const plan::Stage* norm = norm_of(layer);
  Tactics found;
  for (const Reduction& reduction : reductions(branches_of(layer))) {
    const FilterTiles tiles = reduction.tiles(branches_of(layer));
    if (norm && tiles.count() > most_in_cluster) continue;
    for (const WarpgroupLayout& layout : warpgroup_layouts()) {
      const auto tiling =
          std::make_shared<const Tiling>(gathered_tilings(layer, layout.tile_rows()).front());
      const AddedCost added = cost_of_norm(norm, layout, tiles);
      for (Schedule& schedule : schedules(layer, target, layout, *tiling, added)) {
        if (schedule.tile_filters != reduction.tile_filters ||
            schedule.product_filters != reduction.product_filters ||
            schedule.split * schedule.multicast > 1)
          continue;
        if (norm) schedule.most_workers = clusters_that_fit(schedule, target);
        const double cycles = estimate_cycles(layer, target, schedule, *tiling, added);
        found.push_back(std::make_shared<TokenTactic>(layer, cost::microseconds(layer, cycles),
                                                      target, schedule, tiling));
      }
    }
  }
  return found;
}

}  // namespace

const Family kTokenGemm{"token_gemm", takes, applies, tactics};

}  // namespace qfuse::cuda
