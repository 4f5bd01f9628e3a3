#include <algorithm>
#include <functional>
#include <map>
#include <set>
#include <utility>

#include "core/elements.h"
#include "cuda/device/cost.h"
#include "cuda/device/fragments/projection.h"
#include "cuda/device/sweep/sweep_search.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostChannels = 2048;  // Four for each thread of a block.

/// The 1x1 convolutions. Only the last one's filters are divided among blocks.
using Projections = std::vector<Projection>;

const plan::Convolution& depthwise_of(const plan::Layer& layer) {
  return geometry_of(layer.head());
}

/// For the input of each 1x1 convolution, and its constants.
std::int64_t tail_bytes(const Projections& projections, const PlaneSweep& sweep) {
  std::int64_t bytes = 0;
  for (const Projection& projection : projections)
    bytes += round_up(sweep.height() * sweep.width(), 16) * (32 * projection.steps + 16) +
             projection.constant_bytes();
  return bytes;
}

std::function<SweepTailCost(const PlaneSweep&)> tail_cost(const plan::Layer& layer,
                                                          const Projections& projections) {
  std::vector<std::pair<double, double>> of_a_task;
  for (const Projection& projection : projections) {
    const plan::Stage& stage = layer.stages[1 + of_a_task.size()];
    of_a_task.emplace_back(projection.task_instructions(stage), projection.task_cycles(stage));
  }
  return [=](const PlaneSweep& sweep) {
    SweepTailCost cost{.shared_bytes = tail_bytes(projections, sweep),
                       .copies = projections.back().copies};
    for (std::size_t i = 0; i < projections.size(); ++i) {
      const Projection& each = projections[i];
      const auto [instructions, cycles] = of_a_task[i];
      const std::int64_t tasks = ceil_div(sweep.height() * sweep.width(), 16) * each.block_tiles;
      cost.instructions += real(tasks) * instructions;
      cost.cycles += real(ceil_div(tasks, sweep.threads / 32)) * cycles;
      cost.constant_bytes += each.constant_bytes();
      cost.registers = std::max(cost.registers,
                                std::max<std::int64_t>(each.tile_filters - 4 * sweep.columns, 8) +
                                    (each.multiplier.on_tensor_cores() ? 0 : 16));
    }
    return cost;
  };
}

std::string name_of(const Projections& projections) {
  std::string name;
  for (const Projection& each : projections)
    name += formatted(" {}={}x{}", name.empty() ? "filters" : "link", each.block_tiles,
                      each.tile_filters);
  return name + projections.front().multiplier.settings();
}

class SeparableTactic final : public Tactic {
 public:
  SeparableTactic(const PricedSweep& priced, const Projections& projections)
      : Tactic(kSeparable.name, priced.sweep.name() + name_of(projections), priced.microseconds),
        sweep_(priced.sweep),
        projections_(projections) {}

  bool is_variant() const override { return sweep_.diagonal; }

  std::string source(const plan::Layer& layer) const override {
    const bool has_link = projections_.size() > 1;
    KernelSource source(layer);
    sweep_.define(source, layer);
    projections_.front().define(source, "Product", layer, layer.stages[1]);
    if (has_link) {
      projections_.back().define(source, "Link", layer, layer.stages.back());
      source.integer("kLinkTiles", projections_.back().block_tiles)
          .integer("kLinkedOutput",
                   plan::index_among(layer.stages[1].outputs, layer.stages.back().input));
    }
    return source.integer("kBlockTiles", projections_.front().block_tiles)
        .integer("kSharedBytes", grid(layer, 1).shared_bytes)
        .header(has_link ? "families/separable/two_products.cuh"
                         : "families/separable/one_product.cuh")
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    Constants constants{sweep_.pack(depthwise_of(layer), translate_epilogue(layer.head()).tables)};
    for (std::size_t i = 0; i < projections_.size(); ++i)
      constants = projections_[i].pack(layer.stages[i + 1], std::move(constants));
    return constants;
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    const plan::Convolution& depthwise = depthwise_of(layer);
    return {.blocks = sweep_.blocks(depthwise, samples),
            .filter_tiles = projections_.back().copies,
            .threads = sweep_.threads,
            .shared_bytes = sweep_.shared_bytes(depthwise) + tail_bytes(projections_, sweep_)};
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer&, const Target&) const override {
    return std::make_shared<SeparableTactic>(*this);
  }

 private:
  PlaneSweep sweep_;
  Projections projections_;
};

bool takes(const plan::Layer& layer, const Target&) {
  const auto* depthwise = layer.head().as<plan::Convolution>();
  const auto continues = [&](const plan::Stage& stage) {
    const auto* conv = stage.as<plan::Convolution>();
    return conv && plan::is_per_pixel(*conv) && layer.source_of(stage) == &stage - 1;
  };
  return (layer.stages.size() == 2 || layer.stages.size() == 3) && depthwise &&
         plan::is_depthwise(*depthwise) && !layer.head().outputs.front().is_stored &&
         std::all_of(layer.stages.begin() + 1, layer.stages.end(), continues);
}

Verdict applies(const plan::Layer& layer, const Target&) {
  for (const plan::Stage& stage : std::span(layer.stages).subspan(1)) {
    if (geometry_of(stage).operand_type == DType::f32)
      return Verdict::no("needs INT8, FP8, FP16 or BF16 between the convolutions")
          .unless("quantize the tensor between them and the 1x1 weights, or add --fp16");
    if (Verdict verdict = weights_apply(geometry_of(stage)); !verdict) return verdict;
  }
  if (layer.stages.size() == 3 &&
      plan::index_among(layer.stages[1].outputs, layer.stages.back().input) < 0)
    return Verdict::no("needs the second 1x1 convolution to read a whole result of the first");
  if (const std::int64_t channels = depthwise_of(layer).filters(); channels > kMostChannels)
    return Verdict::no("needs at most {} channels between the convolutions; got {}", kMostChannels,
                       channels);
  return sweep_applies(layer);
}

std::vector<Projections> ways_to_project(const plan::Layer& layer, const Target& target) {
  std::vector<Projections> ways;
  const plan::Stage& last = layer.stages.back();
  for (const std::int64_t width : projection_widths(last)) {
    std::set<std::int64_t> tried;
    for (const std::int64_t most_copies : {1, 2, 4, 8}) {
      const Projection projection(last, target, width, most_copies);
      if (!tried.insert(projection.copies).second) continue;
      ways.push_back({projection});
      if (layer.stages.size() == 2) continue;
      // As wide as the last, since the number of pixels decides what suits both.
      std::vector<std::int64_t> widths = projection_widths(layer.stages[1]);
      std::erase_if(widths, [&](std::int64_t each) { return each > width; });
      ways.back() = {Projection(layer.stages[1], target, widths.back()), projection};
    }
  }
  return ways;
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const plan::Convolution& depthwise = depthwise_of(layer);
  const std::int64_t slice = round_up(depthwise.filters(), 16 / size_of(layer.input().type));

  // Each shape of sweep keeps only the projections that suit it best.
  std::map<std::string, std::shared_ptr<const Tactic>> best;
  for (const Projections& projections : ways_to_project(layer, target))
    for (const PricedSweep& priced : search_sweeps({layer,
                                                    depthwise,
                                                    layer.head().epilogue,
                                                    target,
                                                    {slice},
                                                    128,
                                                    tail_cost(layer, projections)})) {
      auto& rival = best[formatted("{} {}", priced.sweep.name(), projections.back().copies > 1)];
      if (!rival || priced.microseconds < rival->estimate_us())
        rival = std::make_shared<SeparableTactic>(priced, projections);
    }
  Tactics found;
  for (const auto& [shape, tactic] : best) found.push_back(tactic);
  return found;
}

}  // namespace

const Family kSeparable{"separable", takes, applies, tactics};

}  // namespace qfuse::cuda
