#include <algorithm>
#include <map>
#include <set>

#include "core/elements.h"
#include "cuda/device/cost.h"
#include "cuda/device/fragments/projection.h"
#include "cuda/device/sweep/sweep_search.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostChannels = 2048;  // Four for each thread of a block.

/// The layer's two stages.
struct Pair {
  explicit Pair(const plan::Layer& layer)
      : depthwise(geometry_of(layer.head())), pointwise(geometry_of(layer.stages.back())) {}

  const plan::Convolution& depthwise;
  const plan::Convolution& pointwise;
};

/// For the tensor between the convolutions, and the second one's constants.
std::int64_t tail_bytes(const Projection& projection, const PlaneSweep& sweep) {
  return round_up(sweep.height() * sweep.width(), 16) * (32 * projection.steps + 16) +
         projection.constant_bytes();
}

/// `instructions` and `cycles` are those of one task.
SweepTailCost tail_cost(const Projection& projection, const PlaneSweep& sweep, double instructions,
                        double cycles) {
  const std::int64_t tasks = ceil_div(sweep.height() * sweep.width(), 16) * projection.block_tiles;
  return {.instructions = real(tasks) * instructions,
          .cycles = real(ceil_div(tasks, sweep.threads / 32)) * cycles,
          .shared_bytes = tail_bytes(projection, sweep),
          .constant_bytes = projection.constant_bytes(),
          .registers = std::max<std::int64_t>(projection.tile_filters - 4 * sweep.columns, 8) +
                       (projection.multiplier.on_tensor_cores() ? 0 : 16),
          .copies = projection.copies};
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

  bool is_variant() const override { return sweep_.diagonal; }

  std::string source(const plan::Layer& layer) const override {
    KernelSource source(layer);
    sweep_.define(source, layer);
    projection_.define(source, layer);
    return source.integer("kBlockTiles", projection_.block_tiles)
        .integer("kSharedBytes", grid(layer, 1).shared_bytes)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    return projection_.pack(
        layer, sweep_.pack(Pair(layer).depthwise, translate_epilogue(layer.head()).tables));
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    const plan::Convolution& depthwise = Pair(layer).depthwise;
    return {.blocks = sweep_.blocks(depthwise, samples),
            .filter_tiles = projection_.copies,
            .threads = sweep_.threads,
            .shared_bytes = sweep_.shared_bytes(depthwise) + tail_bytes(projection_, sweep_)};
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer&, const Target&) const override {
    return std::make_shared<SeparableTactic>(*this);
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
  const std::int64_t slice = round_up(pair.depthwise.filters(), 16 / size_of(layer.input().type));

  // Each shape of sweep keeps only the projection that suits it best.
  std::map<std::string, std::shared_ptr<const Tactic>> best;
  for (const std::int64_t width : projection_widths(layer)) {
    std::set<std::int64_t> tried;
    for (const std::int64_t most_copies : {1, 2, 4, 8}) {
      const Projection projection(layer, target, width, most_copies);
      if (!tried.insert(projection.copies).second) continue;
      const auto tail = [&, instructions = projection.task_instructions(layer),
                         cycles = projection.task_cycles(layer)](const PlaneSweep& sweep) {
        return tail_cost(projection, sweep, instructions, cycles);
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
