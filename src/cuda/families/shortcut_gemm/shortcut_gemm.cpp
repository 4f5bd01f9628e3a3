#include <algorithm>
#include <iterator>
#include <utility>

#include "cuda/device/cost.h"
#include "cuda/device/fragments/groups.h"
#include "cuda/device/hopper/pipeline.h"
#include "cuda/device/hopper/wgmma.h"
#include "cuda/families/families.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

Branches shortcut_of(const plan::Layer& layer) { return {&layer.stages.front(), 1}; }
Branches product_of(const plan::Layer& layer) { return {&layer.stages.back(), 1}; }

/// The shortcut's, in chunks as wide as the product's.
Reduction reduction_of_shortcut(const plan::Layer& layer, Reduction product) {
  product.chunks = ceil_div(group_bytes(geometry_of(layer)), product.chunk_bytes);
  return product;
}

/// Each filter tile's weights of `first`, then those of `second`.
Tensor side_by_side(const Tensor& first, const Tensor& second) {
  const std::int64_t tiles = first.shape().front();
  Tensor all(DType::u8, {tiles, first.shape().back() + second.shape().back()});
  auto next = all.bytes().begin();
  for (std::int64_t tile = 0; tile < tiles; ++tile)
    for (const Tensor* part : {&first, &second}) {
      const std::int64_t bytes = part->shape().back();
      next = std::ranges::copy(part->bytes().subspan(tile * bytes, bytes), next).out;
    }
  return all;
}

/// Its own tiling is the shortcut's, which reads the layer's input.
class ShortcutTactic final : public PipelineTactic {
 public:
  ShortcutTactic(double estimate_us, const Target& target, const Schedule& schedule,
                 std::shared_ptr<const Tiling> shortcut, std::shared_ptr<const Tiling> product)
      : PipelineTactic(kShortcutGemm.name, schedule.name(*product), estimate_us, target, schedule,
                       std::move(shortcut)),
        product_(std::move(product)) {}

  std::string source(const plan::Layer& layer) const override {
    KernelSource source(layer);
    source.lookups_in_shared_memory(layer);
    const FilterTiles tiles = schedule().tiles(product_of(layer));
    const auto describe = [&](std::string_view name, Branches stage, const Schedule& own,
                              const Tiling& tiling) {
      add_wgmma_constants(source.begin(formatted("struct {}", name)), layer, stage, tiles);
      add_pipeline_constants(source, own, tiling);
      source.end();
    };
    Schedule of_shortcut = schedule();
    of_shortcut.chunks = reduction_of_shortcut(layer, schedule()).chunks;
    describe("Shortcut", shortcut_of(layer), of_shortcut, tiling());
    describe("Product", product_of(layer), schedule(), *product_);
    return source
        .integer("kShortcutOperand",
                 plan::index_among(layer.stages.back().operands, layer.head().outputs.front()))
        .flag("kHoldsBothSums", holds_both_sums())
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    const FilterTiles tiles = schedule().tiles(product_of(layer));
    Constants all = tiles.pack_epilogue(product_of(layer));
    const Constants own = tiles.pack_epilogue(shortcut_of(layer));
    std::ranges::copy(own.tables, std::back_inserter(all.tables));
    std::ranges::copy(own.corrections, std::back_inserter(all.corrections));
    // The order of the filters follows a stage's outputs, and must be the same in both.
    plan::Stage ordered = layer.head();
    ordered.outputs = layer.stages.back().outputs;
    all.weights =
        side_by_side(pack_weights({&ordered, 1}, reduction_of_shortcut(layer, schedule()), 1),
                     pack_weights(product_of(layer), schedule(), 1));
    return all;
  }

  std::optional<InputMap> operand_map(const plan::Layer& layer,
                                      std::int64_t samples) const override {
    return product_->map(samples, schedule().chunk_bytes / size_of(layer.stages.back().input.type));
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer, const Target&) const override {
    std::optional<Tiling> other = product_->resized(layer.stages.back());
    if (!other) return nullptr;
    ShortcutTactic copy = *this;
    copy.product_ = std::make_shared<const Tiling>(*std::move(other));
    return retiled(copy, layer);
  }

 private:
  /// Whether the registers allow the shortcut's epilogue to wait until both products are done.
  bool holds_both_sums() const {
    constexpr std::int64_t kSpareRegisters = 40;
    const Schedule& own = schedule();
    const std::int64_t blocks = std::max<std::int64_t>(own.blocks_per_sm, own.leaves_room ? 2 : 1);
    return own.layout.fragments * own.tile_filters + kSpareRegisters <=
           register_limit(blocks * own.layout.threads());
  }

  std::shared_ptr<const Tiling> product_;
};

AddedCost cost_of_shortcut(const plan::Layer& layer, const WarpgroupLayout& layout,
                           const Reduction& reduction) {
  constexpr std::int64_t kBarrierBytes = 32;
  return {.loads = plan::volume(geometry_of(layer).window.kernel) *
                   reduction_of_shortcut(layer, reduction).chunks,
          .shared_bytes =
              table_bytes_per_filter(shortcut_of(layer)) * reduction.tile_filters + kBarrierBytes,
          .epilogue_cycles = real(64 * layout.fragments * reduction.tile_filters) *
                             cost::instructions(layer.head().epilogue) / cost::kLanes};
}

bool takes(const plan::Layer& layer, const Target&) {
  const auto is_dense = [](const plan::Stage& stage) {
    return stage.as<plan::Convolution>() && geometry_of(stage).groups == 1;
  };
  return layer.stages.size() == 2 && layer.head().outputs.size() == 1 &&
         plan::index_among(layer.stages.back().operands, layer.head().outputs.front()) >= 0 &&
         std::ranges::all_of(layer.stages, is_dense);
}

Verdict applies(const plan::Layer& layer, const Target& target) {
  for (const plan::Stage& stage : layer.stages)
    if (Verdict verdict = kImplicitGemm.applies(stage, target); !verdict) return verdict;
  // Longer sums are taken in pieces, which would need further registers.
  const plan::Convolution& shortcut = geometry_of(layer);
  if (is_float8(shortcut.operand_type) &&
      shortcut.weights.size() > kMostFloat8Terms * shortcut.filters())
    return Verdict::no("needs a shortcut of at most {} products of FP8", kMostFloat8Terms);
  return Verdict::yes();
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const plan::Layer shortcut = layer.head();
  const plan::Layer product = layer.stages.back();
  const auto tiling_of = [](const plan::Layer& own, const WarpgroupLayout& layout) {
    return std::make_shared<const Tiling>(gathered_tilings(own, layout.tile_rows()).front());
  };
  Tactics found;
  for (const WarpgroupLayout& layout : warpgroup_layouts()) {
    const auto first = tiling_of(shortcut, layout);
    const auto second = tiling_of(product, layout);
    for (const Reduction& reduction : reductions(product_of(layer))) {
      const AddedCost added = cost_of_shortcut(layer, layout, reduction);
      for (const Schedule& schedule : schedules(product, target, layout, *second, added)) {
        if (schedule.tile_filters != reduction.tile_filters || schedule.split > 1 ||
            schedule.promotes() || schedule.product_filters != reduction.product_filters ||
            schedule.is_diagonal())
          continue;
        const double cycles = estimate_cycles(product, target, schedule, *second, added);
        found.push_back(std::make_shared<ShortcutTactic>(cost::microseconds(layer, cycles), target,
                                                         schedule, first, second));
      }
    }
  }
  return found;
}

}  // namespace

const Family kShortcutGemm{"shortcut_gemm", takes, applies, tactics};

}  // namespace qfuse::cuda
