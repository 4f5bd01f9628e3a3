#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/device/fragments/multiplier.h"
#include "cuda/device/fragments/prologue.h"
#include "cuda/device/hopper/pipeline.h"
#include "cuda/device/hopper/wgmma.h"
#include "cuda/families/chain/links.h"
#include "cuda/families/families.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kSpareRegisters = 32;
/// A chain takes three times as long to compile as a plain layer.
constexpr std::size_t kMostTactics = 6;
constexpr double kLoneEpilogueStretch = 1.5;

/// The links with the most operands in flight that `registers` hold, beside `head_registers`.
std::optional<Links> fit_links(const plan::Layer& chain, const Target& target,
                               Links::Settings settings, std::int64_t head_registers,
                               std::int64_t registers) {
  for (const std::int64_t ahead : {16, 4, 2, 1}) {
    settings.ahead = ahead;
    Links links(chain, target, settings);
    if (std::max(links.registers(), head_registers + links.early_registers()) + kSpareRegisters <=
        registers)
      return links;
  }
  return std::nullopt;
}

class AfterPipeline final : public PipelineTactic {
 public:
  AfterPipeline(double estimate_us, const Target& target, const Schedule& schedule,
                const std::shared_ptr<const Tiling>& tiling, const Links& links)
      : PipelineTactic(kChain.name, formatted("{} {}", schedule.name(*tiling), links.name()),
                       estimate_us, target, schedule, tiling),
        links_(links),
        head_bytes_(schedule.slabs(*tiling) * schedule.slab_bytes()),
        has_halo_(tiling->taps_per_load > 1) {}

  std::string source(const plan::Layer& chain) const override {
    KernelSource source = constants(chain);
    links_.describe(chain, head_bytes_, source);
    return source
        .header(has_halo_ ? "families/window/tiling.cuh" : "families/implicit_gemm/tiling.cuh")
        .header("families/chain/after_pipeline.cuh")
        .include(family());
  }

  Constants pack(const plan::Layer& chain) const override {
    return links_.pack(chain, PipelineTactic::pack(chain));
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer& chain, const Target&) const override {
    return retiled(*this, chain);
  }

 private:
  Links links_;
  std::int64_t head_bytes_;
  bool has_halo_;
};

class FromMemory final : public Tactic {
 public:
  struct Blocks {
    std::int64_t groups;  ///< Warpgroups in a block.
    std::int64_t per_sm;
  };

  FromMemory(const plan::Layer& chain, const Target& target, Blocks blocks, const Links& links)
      : Tactic(kChain.name,
               formatted("groups={} blocks={} {}", blocks.groups, blocks.per_sm, links.name()),
               estimate(chain, target, blocks, links)),
        links_(links),
        blocks_(blocks),
        most_blocks_(blocks_of_slice(target, blocks, links)) {}

  bool can_run_backwards(const plan::Layer&) const override { return true; }

  std::string source(const plan::Layer& chain) const override {
    KernelSource source(chain);
    add_prologue_constants(source.lookups_in_shared_memory(chain), chain);
    source.integer("kThreads", 128 * blocks_.groups)
        .integer("kBlocksPerSm", blocks_.per_sm)
        .integer("kSharedBytes", links_.cost().shared_bytes);
    links_.describe(chain, 0, source);
    return source.header("families/chain/from_memory.cuh").include(family());
  }

  Constants pack(const plan::Layer& chain) const override {
    return links_.pack(chain, {.tables = prologue_tables(chain)});
  }

  Grid grid(const plan::Layer& chain, std::int64_t samples) const override {
    return {.blocks = std::min(tiles(chain, samples), most_blocks_),
            .filter_tiles = links_.slices(),
            .threads = 128 * blocks_.groups,
            .shared_bytes = links_.cost().shared_bytes};
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer& chain, const Target&) const override {
    return plan::is_per_pixel(geometry_of(chain)) ? std::make_shared<FromMemory>(*this) : nullptr;
  }

 private:
  static std::int64_t tiles(const plan::Layer& chain, std::int64_t samples) {
    return ceil_div(samples * plan::volume(chain.input().extent.spatial), 64);
  }

  static std::int64_t blocks_of_slice(const Target& target, Blocks blocks, const Links& links) {
    return target.multiprocessors * blocks.per_sm / links.slices();
  }

  static double estimate(const plan::Layer& chain, const Target& target, Blocks blocks,
                         const Links& links) {
    const AddedCost& work = links.cost();
    const std::int64_t sm_tiles = ceil_div(tiles(chain, chain.input().extent.batch) * blocks.per_sm,
                                           blocks_of_slice(target, blocks, links));
    const double epilogues = work.epilogue_cycles + prologue_cycles(chain);
    const double latency =
        work.product_cycles + kLoneEpilogueStretch * epilogues + cost::kLoadCycles;
    const double busy =
        real(sm_tiles) * std::max(work.product_cycles, cost::kEpilogueStretch * epilogues);
    const double waiting = real(ceil_div(sm_tiles, blocks.groups * blocks.per_sm)) * latency;
    const double weights = real(blocks.per_sm * work.shared_bytes) / cost::kCopiedBytesPerCycle;
    // The registers that hold a norm's rows leave few warps to hide each other's waits.
    constexpr double kRowBytesThatDoubleTheTime = 1280;
    const double row_bytes = real(chain.input().extent.channels * size_of(chain.input().type));
    const double stretch =
        chain.head().as<plan::Reduction>() ? 1 + row_bytes / kRowBytesThatDoubleTheTime : 1;
    return cost::microseconds(chain,
                              stretch * std::max(busy, waiting) + weights + cost::kStartCycles);
  }

  Links links_;
  Blocks blocks_;
  std::int64_t most_blocks_;
};

/// The best tactic of each kind.
class Kinds {
 public:
  void offer(const std::string& kind, const std::shared_ptr<const Tactic>& tactic) {
    auto& rival = best_[kind];
    if (!rival || tactic->estimate_us() < rival->estimate_us()) rival = tactic;
  }

  Tactics best() const {
    Tactics found;
    for (const auto& [kind, tactic] : best_) found.push_back(tactic);
    std::ranges::stable_sort(found, {}, &Tactic::estimate_us);
    found.resize(std::min(found.size(), kMostTactics));
    return found;
  }

 private:
  std::map<std::string, std::shared_ptr<const Tactic>> best_;
};

void offer_from_memory(const plan::Layer& chain, const Target& target,
                       const Links::Settings& settings, Kinds& kinds) {
  // A norm holds its two rows while it makes the first link's input of them.
  const std::int64_t norm_registers =
      chain.head().as<plan::Reduction>()
          ? chain.input().extent.channels * size_of(chain.input().type) / 8 + 24
          : 0;
  for (const FromMemory::Blocks blocks :
       {FromMemory::Blocks{2, 1}, {3, 1}, {4, 1}, {2, 2}, {3, 2}, {4, 2}}) {
    const std::optional<Links> links =
        fit_links(chain, target, settings, norm_registers,
                  register_limit(128 * blocks.groups * blocks.per_sm));
    if (!links || links->cost().shared_bytes > target.shared_bytes_per_block(blocks.per_sm))
      continue;
    const auto tactic = std::make_shared<FromMemory>(chain, target, blocks, *links);
    kinds.offer(formatted("groups={} blocks={} {}", blocks.groups, blocks.per_sm, settings.slices),
                tactic);
  }
}

/// A norm is worth repeating in several slices, where its links' weights need that or where its
/// pixels alone would leave the GPU idle.
void offer_each_slicing(const plan::Layer& chain, const Target& target, Kinds& kinds) {
  constexpr std::int64_t kMostSlices = 24;
  Links::Settings settings{.first = has_prologue(chain) ? 1U : 0U, .first_run = input_run(chain)};
  offer_from_memory(chain, target, settings, kinds);
  if (!chain.head().as<plan::Reduction>()) return;
  const std::int64_t most = std::min(kMostSlices, target.multiprocessors);
  for (settings.slices = 2; settings.slices <= most; ++settings.slices)
    for (const std::int64_t widest : {32, 64, 96}) {
      settings.widest = widest;
      if (Links::can_slice(chain, settings)) offer_from_memory(chain, target, settings, kinds);
    }
}

void offer_after(const std::shared_ptr<const Tiling>& tiling, const WarpgroupLayout& layout,
                 const plan::Layer& chain, const Target& target, Kinds& kinds) {
  if (target.needs_flexible_tactics && !tiling->resized) return;
  const Branches head = branches_of(chain);
  for (const Reduction& reduction : reductions(head)) {
    const FilterTiles tiles = reduction.tiles(head);
    if (tiles.count() > 1) continue;
    const Links::Settings settings{.first = 1, .first_run = tiles.run()};
    const AddedCost links_cost = Links(chain, target, settings).cost();
    for (Schedule& schedule : schedules(chain, target, layout, *tiling, links_cost)) {
      if (schedule.tile_filters != reduction.tile_filters ||
          schedule.product_filters != reduction.product_filters || schedule.split > 1)
        continue;
      const std::int64_t head_registers =
          tiles.width() * ((schedule.promotes() ? 8 : 4) + operand_bytes_per_element(head)) / 8;
      const std::optional<Links> links =
          fit_links(chain, target, settings, head_registers,
                    register_limit(layout.threads() * schedule.blocks_per_sm));
      if (!links) continue;
      schedule.leaves_room = schedule.blocks_per_sm > 1;
      const double cycles = estimate_cycles(chain, target, schedule, *tiling, links_cost) +
                            real(links_cost.shared_bytes) / cost::kCopiedBytesPerCycle;
      kinds.offer(formatted("{} {} {} {}", tiling->name, layout.teams, layout.groups,
                            schedule.blocks_per_sm),
                  std::make_shared<AfterPipeline>(cost::microseconds(chain, cycles), target,
                                                  schedule, tiling, *links));
    }
  }
}

bool reads_its_input_once(const plan::Layer& chain) {
  return std::ranges::count_if(chain.stages, [&](const plan::Stage& part) {
           return plan::same_elements(part.input, chain.input());
         }) == 1;
}

bool takes(const plan::Layer& layer, const Target&) {
  const auto is_dense = [](const plan::Stage& stage) {
    const auto* conv = stage.as<plan::Convolution>();
    return conv && !plan::is_depthwise(*conv) && conv->operand_type != DType::f32;
  };
  const auto is_link = [&](const plan::Stage& stage) {
    return is_dense(stage) && plan::is_per_pixel(geometry_of(stage)) &&
           !layer.computes_an_operand_of(stage);
  };
  const bool has_head = has_prologue(layer) ? layer.input().has_pixel_pitch() &&
                                                  !plan::is_long_integer(layer.input().type)
                                            : is_dense(layer.head());
  return has_head && layer.stages.size() > 1 && !layer.is_side_by_side() &&
         std::all_of(layer.stages.begin() + 1, layer.stages.end(), is_link);
}

Verdict applies(const plan::Layer& chain, const Target& target) {
  if (target.sm == 90)
    return has_prologue(chain) ? wgmma_applies(chain, target) : pipeline_applies(chain, target);
  if (!runs_on_tensor_cores(geometry_of(chain), target))
    return Verdict::no("needs tensor cores for {}", to_string(geometry_of(chain).operand_type));
  if (!plan::is_per_pixel(geometry_of(chain)))
    return Verdict::no("needs sm_90 unless it starts with a 1x1 convolution or a prologue");
  for (const plan::Stage& stage : chain.stages)
    if (const auto* conv = stage.as<plan::Convolution>())
      if (Verdict verdict = weights_apply(*conv); !verdict) return verdict;
  return Verdict::yes();
}

Tactics tactics(const plan::Layer& chain, const Target& target) {
  Kinds kinds;
  if (plan::is_per_pixel(geometry_of(chain))) offer_each_slicing(chain, target, kinds);
  if (!target.has_wgmma() || has_prologue(chain) || !reads_its_input_once(chain))
    return kinds.best();
  for (const auto& [family, tilings] :
       {std::pair(&kWindow, &window_tilings), std::pair(&kImplicitGemm, &gathered_tilings)}) {
    if (!family->applies(chain, target)) continue;
    for (const WarpgroupLayout& layout : warpgroup_layouts())
      if (layout.fragments == 1)
        for (Tiling& tiling : tilings(chain, layout.tile_rows()))
          offer_after(std::make_shared<const Tiling>(std::move(tiling)), layout, chain, target,
                      kinds);
  }
  return kinds.best();
}

}  // namespace

const Family kChain{"chain", takes, applies, tactics};

}  // namespace qfuse::cuda
