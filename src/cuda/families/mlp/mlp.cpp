#include <algorithm>
#include <iterator>
#include <numeric>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/device/fragments/prologue.h"
#include "cuda/device/hopper/reduction.h"
#include "cuda/device/hopper/wgmma.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostResultFilters = 256;  // Of one wgmma.

Branches hidden_of(const plan::Layer& layer) { return {&layer.stages.end()[-2], 1}; }
Branches result_of(const plan::Layer& layer) { return {&layer.stages.back(), 1}; }

/// The settings of mlp.cuh.
struct MlpShape {
  MlpShape(const plan::Layer& layer, const Target& target, std::int64_t slice, std::int64_t groups)
      : groups(groups) {
    const plan::Convolution& first = geometry_of(hidden_of(layer).front());
    const plan::Convolution& second = geometry_of(result_of(layer).front());
    row_bytes = round_up(first.channels_per_group() * size_of(first.operand_type), 32);
    slices = first.filters() / slice;
    const std::int64_t chunk_bytes = std::gcd(row_bytes, std::int64_t{128});
    const std::int64_t filters = round_up(second.filters(), 32);
    hidden = {slice, slice, chunk_bytes, row_bytes / chunk_bytes};
    result = {filters, filters, slice * size_of(second.operand_type), slices};

    constexpr std::int64_t kBarrierBytes = 1024;
    const std::int64_t fixed_bytes =
        groups * 64 * row_bytes +
        round_up(first.filters() * table_bytes_per_filter(hidden_of(layer)) +
                     filters * table_bytes_per_filter(result_of(layer)) + kBarrierBytes,
                 1024);
    constexpr std::int64_t kMostStages = 24;
    stages = std::min(
        {(target.shared_bytes_per_block(1) - fixed_bytes) / stage_bytes(), slices, kMostStages});
    shared_bytes = fixed_bytes + stages * stage_bytes();
  }

  std::int64_t stage_bytes() const { return hidden.tile_filters * row_bytes + result.tap_bytes(); }

  std::int64_t groups;
  Reduction hidden;
  Reduction result;
  std::int64_t row_bytes = 0;
  std::int64_t slices = 0;
  std::int64_t stages = 0;
  std::int64_t shared_bytes = 0;
};

std::int64_t registers_of(const MlpShape& shape, const plan::Layer& layer) {
  constexpr std::int64_t kOtherRegisters = 24;
  const std::int64_t filters = shape.result.tile_filters;
  // With fewer to spare, the assembler makes each wgmma wait for the one before.
  constexpr std::int64_t kLoopRegisters = 4;
  const std::int64_t slice =
      shape.hidden.tile_filters / 2 + shape.result.chunk_bytes / 8 + kLoopRegisters;
  const std::int64_t operands = filters * operand_bytes_per_element(result_of(layer)) / 8;
  const std::int64_t input = layer.input().extent.channels * size_of(layer.input().type) / 8;
  return std::max(filters / 2 + std::max(slice, operands), input + kOtherRegisters) +
         kOtherRegisters;
}

std::int64_t tiles_of(const plan::Layer& layer, std::int64_t samples) {
  return ceil_div(samples * plan::volume(layer.input().extent.spatial), 64);
}

double estimate_of(const MlpShape& shape, const plan::Layer& layer, const Target& target) {
  constexpr double kSliceInstructions = 50;
  constexpr double kSliceLatencyCycles = 150;
  constexpr double kStoreInstructions = 2;  // For an element.
  const auto instructions = [](Branches product, std::int64_t filters) {
    return real(filters / 2) * (cost::instructions(product.front().epilogue) + kStoreInstructions);
  };
  // Of one tile.
  const double products =
      real(shape.slices) * (real(shape.row_bytes / 32) * wgmma_cycles(shape.hidden.tile_filters) +
                            real(shape.result.chunk_bytes / 32 * shape.result.tile_filters / 2));
  const double issue =
      real(shape.slices) *
          (instructions(hidden_of(layer), shape.hidden.tile_filters) + kSliceInstructions) +
      instructions(result_of(layer), shape.result.tile_filters) + prologue_cycles(layer);
  const double lone = products + cost::kEpilogueStretch * issue +
                      real(shape.slices) * kSliceLatencyCycles + 2 * cost::kLoadCycles;
  const double weights = shape.stages == shape.slices ? 0
                                                      : real(shape.slices * shape.stage_bytes()) /
                                                            cost::kCopiedBytesPerCycle;

  double cycles = cost::kStartCycles;
  for (std::int64_t left =
           ceil_div(tiles_of(layer, layer.input().extent.batch), target.multiprocessors);
       left > 0; left -= shape.groups)
    cycles += std::max(
        {lone, weights, real(std::min(left, shape.groups)) * cost::overlapped(products, issue)});
  return cost::microseconds(layer, cycles);
}

class MlpTactic final : public Tactic {
 public:
  MlpTactic(const plan::Layer& layer, const Target& target, const MlpShape& shape)
      : Tactic(kMlp.name,
               formatted("groups={} slice={} stages={}", shape.groups, shape.hidden.tile_filters,
                         shape.stages),
               estimate_of(shape, layer, target)),
        shape_(shape),
        most_blocks_(target.multiprocessors) {}

  bool can_run_backwards(const plan::Layer&) const override { return true; }

  std::string source(const plan::Layer& layer) const override {
    KernelSource source(layer);
    const auto define = [&](std::string_view name, Branches product, const Reduction& reduction,
                            Pixels pixels) {
      reduction.tiles(product).add_constants(source.begin(name), layer, product);
      source
          .function(wgmma_function(geometry_of(product.front()).operand_type,
                                   reduction.tile_filters, pixels))
          .end();
    };
    define("struct Hidden", hidden_of(layer), shape_.hidden, Pixels::in_shared_memory);
    define("struct Result", result_of(layer), shape_.result, Pixels::in_registers);
    add_prologue_constants(source, layer);
    return source.integer("kGroups", shape_.groups)
        .integer("kStages", shape_.stages)
        .integer("kRowBytes", shape_.row_bytes)
        .integer("kChunkBytes", shape_.hidden.chunk_bytes)
        .integer("kPrologueEntries", std::ssize(prologue_tables(layer)))
        .integer("kCorrectedSlices", corrected_slices())
        .integer("kSharedBytes", shape_.shared_bytes)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    const Branches first = hidden_of(layer);
    const Branches second = result_of(layer);
    const FilterTiles slices = shape_.hidden.tiles(first);
    const Constants hidden = slices.pack_epilogue(first);
    const Constants result = shape_.result.tiles(second).pack_epilogue(second);
    Constants all{.tables = prologue_tables(layer), .corrections = result.corrections};
    for (const Constants* own : {&hidden, &result})
      std::ranges::copy(own->tables, std::back_inserter(all.tables));
    all.corrections.resize(corrected_slices() * slices.width());
    std::ranges::copy(hidden.corrections, std::back_inserter(all.corrections));

    const plan::Stage ordered =
        in_register_order(second.front(), shape_.slices * shape_.result.chunk_bytes / 16,
                          slices.run() * size_of(second.front().input.type));
    all.weights = Tensor(DType::u8, {shape_.slices * shape_.stage_bytes()});
    std::ranges::copy(pack_weights({&ordered, 1}, shape_.result, 1).bytes(),
                      std::ranges::copy(pack_weights(first, shape_.hidden, 1).bytes(),
                                        all.weights.bytes().begin())
                          .out);
    return all;
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    return {.blocks = std::min(tiles_of(layer, samples), most_blocks_),
            .threads = 128 * shape_.groups,
            .shared_bytes = shape_.shared_bytes};
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer&, const Target&) const override {
    return std::make_shared<MlpTactic>(*this);
  }

 private:
  std::int64_t corrected_slices() const {
    return ceil_div(shape_.result.tile_filters, shape_.hidden.tile_filters);
  }

  MlpShape shape_;
  std::int64_t most_blocks_;
};

bool takes(const plan::Layer& layer, const Target& target) {
  if (!target.has_wgmma() || layer.stages.size() != (has_prologue(layer) ? 3 : 2) ||
      !kChain.takes(layer, target))
    return false;
  for (std::size_t i = 1; i < layer.stages.size(); ++i) {
    const std::vector<plan::View>& before = layer.stages[i - 1].outputs;
    if (before.size() > 1 || before.front().is_stored ||
        !plan::same_elements(before.front(), layer.stages[i].input))
      return false;
  }
  const plan::Stage& hidden = hidden_of(layer).front();
  return plan::is_per_pixel(geometry_of(hidden)) && hidden.operands.empty() &&
         layer.input().has_pixel_pitch();
}

Verdict applies(const plan::Layer& layer, const Target& target) {
  const plan::Convolution& first = geometry_of(layer);
  if (Verdict verdict = wgmma_applies(layer, target); !verdict) return verdict;
  if (geometry_of(layer.stages.back()).filters() > kMostResultFilters)
    return Verdict::no("needs at most {} filters in its last product", kMostResultFilters);
  if (first.channels_per_group() % 16 != 0 || first.filters() % 32 != 0)
    return Verdict::no("needs a multiple of 16 channels, and of 32 between its products");
  // Zero weights cancel the codes after a pixel's last channel, but not an FP8 NaN there.
  if (is_float8(first.operand_type) &&
      (first.channels_per_group() % 32 != 0 || first.filters() > kMostFloat8Terms))
    return Verdict::no("needs a multiple of 32 channels in FP8, and at most {}", kMostFloat8Terms);
  return Verdict::yes();
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const plan::Convolution& first = geometry_of(layer);
  Tactics found;
  for (const std::int64_t slice : {32, 64, 128})
    for (const std::int64_t groups : {1, 2, 3, 4}) {
      if (first.filters() % slice != 0 || slice * size_of(first.operand_type) > 128) continue;
      const MlpShape shape(layer, target, slice, groups);
      if (shape.stages >= std::min<std::int64_t>(2, shape.slices) &&
          registers_of(shape, layer) <= register_limit(128 * groups))
        found.push_back(std::make_shared<MlpTactic>(layer, target, shape));
    }
  return found;
}

}  // namespace

const Family kMlp{"mlp", takes, applies, tactics};

}  // namespace qfuse::cuda
