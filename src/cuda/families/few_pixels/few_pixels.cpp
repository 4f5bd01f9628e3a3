#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/device/fragments/borders.h"
#include "cuda/device/fragments/filter_tiles.h"
#include "cuda/families/families.h"
#include "cuda/families/few_pixels/layout.h"
#include "cuda/jit/epilogue_code.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

using few_pixels::kThreads;
using few_pixels::Layout;
using few_pixels::Product;

/// With more, the families that keep their weights in shared memory win.
constexpr std::int64_t kMostPixels = 8192;

/// [slice][step of a warp][tile of a warp][thread][16 bytes], as mma.sync wants its left side.
void pack_weights(const plan::Convolution& conv, const Product& product, std::byte* packed) {
  const std::span<const std::byte> weights = conv.weights.bytes();
  const std::int64_t taps = plan::volume(conv.window.kernel);
  const std::int64_t tap_bytes = std::ssize(weights) / conv.filters() / taps;
  for (std::int64_t filter = 0; filter < conv.filters(); ++filter) {
    const std::int64_t tile = filter % product.slice / 16;
    for (std::int64_t step = 0; step < product.steps; ++step) {
      const std::int64_t warp =
          step % product.splits() * product.groups + tile / product.warp_tiles;
      const std::int64_t load =
          step / product.splits() * product.warp_tiles + tile % product.warp_tiles;
      std::byte* four_lanes = packed + filter / product.slice * product.weight_bytes() +
                              16 * (load * kThreads + 32 * warp + filter % 16 / 2 * 4);
      const std::int64_t first = step % product.tap_steps * 32;
      const std::byte* tap = &weights[(filter * taps + step / product.tap_steps) * tap_bytes];
      for (std::int64_t word = 0; word < 8 && first + 4 * word < tap_bytes; ++word)
        std::memcpy(four_lanes + word % 4 * 16 + word / 4 * 8 + filter % 2 * 4,
                    tap + first + 4 * word,
                    std::min<std::int64_t>(tap_bytes - first - 4 * word, 4));
    }
  }
}

class FewPixelsTactic final : public Tactic {
 public:
  FewPixelsTactic(const plan::Layer& layer, const Target& target, Layout layout)
      : Tactic(kFewPixels.name,
               formatted("pixels={} {}={}", layout.pixels,
                         layout.cluster > 1 ? "cluster" : "slices", layout.slices),
               few_pixels::estimate_us(layer, target, layout)),
        layout_(std::move(layout)) {}

  std::string source(const plan::Layer& layer) const override {
    const plan::Convolution& conv = geometry_of(layer);
    KernelSource source(layer);
    define_products(source, layer);
    return source.window("kWindow", conv.window)
        .flag("kHasOneTap", plan::volume(conv.window.kernel) == 1)
        .flag("kIsPerPixel", plan::is_per_pixel(conv))
        .integer("kInputZeroPoint", conv.input_zero_point)
        .integer("kThreads", kThreads)
        .integer("kPixels", layout_.pixels)
        .spatial("kTile", layout_.tile)
        .spatial("kLoaded", layout_.loaded)
        .sizes("kTiles", layout_.tiles_of_a_sample(layer))
        .integer("kStages", std::ssize(layer.stages))
        .integer("kSlices", layout_.slices)
        .integer("kClusterBlocks", layout_.cluster)
        .integer("kRowBytes", layout_.row_bytes)
        .integer("kSumBytes", layout_.sum_bytes)
        .integer("kSharedBytes", layout_.shared_bytes())
        .integer("kBlocksPerSm", layout_.blocks_per_sm)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    std::int64_t bytes = 0;
    for (const Product& product : layout_.products)
      bytes += layout_.slices * product.weight_bytes();
    Constants constants{.weights = Tensor(DType::u8, {bytes})};
    std::byte* packed = constants.weights.bytes().data();
    for (const plan::Stage& stage : layer.stages) {
      const plan::Convolution& conv = geometry_of(stage);
      const Product& product = layout_.products[index_of(stage, layer)];
      const std::int64_t filters = layout_.slices * product.slice;
      pack_weights(conv, product, packed);
      packed += layout_.slices * product.weight_bytes();
      std::ranges::copy(padded_tables(stage, filters), std::back_inserter(constants.tables));
      if (conv.input_zero_point == 0) continue;
      // Padding holds the zero point too, so no border differs.
      const plan::Window inside{.input = conv.window.kernel, .kernel = conv.window.kernel};
      std::ranges::copy(zero_point_corrections(conv, inside, filters),
                        std::back_inserter(constants.corrections));
    }
    return constants;
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    return {.blocks = std::min(layout_.tiles(layer, samples), layout_.most_tiles),
            .filter_tiles = layout_.slices,
            .threads = kThreads,
            .shared_bytes = layout_.shared_bytes(),
            .filter_cluster = layout_.cluster};
  }

 private:
  void define_products(KernelSource& source, const plan::Layer& layer) const {
    source.function("template <int> struct Product;\n");
    std::int64_t weights = 0;
    std::int64_t tables = 0;
    std::int64_t corrections = 0;
    for (const plan::Stage& stage : layer.stages) {
      const Product& product = layout_.products[index_of(stage, layer)];
      const bool has_zero_point = geometry_of(stage).input_zero_point != 0;
      source.begin(formatted("template <> struct Product<{}>", index_of(stage, layer)))
          .type("kOperandType", geometry_of(stage).operand_type)
          .integer("kSlice", product.slice)
          .integer("kGroups", product.groups)
          .integer("kWarpTiles", product.warp_tiles)
          .integer("kWarpSteps", product.warp_steps)
          .integer("kTapSteps", product.tap_steps)
          .integer("kSteps", product.steps)
          .flag("kReadsInput", layer.source_of(stage) == nullptr)
          .integer("kSourceAt", product.source_at)
          .integer("kSourcePitch", product.source_pitch)
          .integer("kKept", product.kept)
          .integer("kKeptAt", product.kept_at)
          .integer("kKeptPitch", product.kept_pitch)
          .integer("kWeightsAt", weights)
          .integer("kTablesAt", tables)
          .integer("kCorrectionsAt", has_zero_point ? corrections : -1)
          .end();
      const std::int64_t filters = layout_.slices * product.slice;
      weights += layout_.slices * product.weight_bytes();
      tables += count_tables(stage.epilogue) * filters;
      if (has_zero_point) corrections += filters;
    }
  }

  Layout layout_;
};

bool takes(const plan::Layer& layer, const Target& target) {
  const auto suits = [&](const plan::Stage& stage) {
    const auto* conv = stage.as<plan::Convolution>();
    if (!conv || conv->groups != 1 || !conv->channel_zero_points.empty()) return false;
    const DType type = conv->operand_type;
    if (type != stage.input.type || !(is_integer_code(type) || is_half(type))) return false;
    if (layer.computes_an_operand_of(stage)) return false;
    if (!layer.source_of(stage))
      return plan::same_elements(stage.input, layer.input()) &&
             conv->window == geometry_of(layer).window;
    // Runs of four channels past the last are zeroed, but not parts of one.
    return plan::is_per_pixel(*conv) && (!is_half(type) || conv->channels_per_group() % 4 == 0);
  };
  if (target.sm < 80 || !target.tensor_cores || !std::ranges::all_of(layer.stages, suits))
    return false;
  const plan::Window& window = geometry_of(layer).window;
  return (plan::volume(window.kernel) == 1 || plan::is_flat(window)) &&
         has_aligned_pixels(layer.input());
}

Verdict applies(const plan::Layer& layer, const Target&) {
  for (const plan::Stage& stage : layer.stages)
    if (Verdict verdict = weights_apply(geometry_of(stage)); !verdict) return verdict;
  return Verdict::yes();
}

std::vector<std::int64_t> counts_of_slices(const plan::Layer& layer, const Target& target) {
  std::vector<std::int64_t> counts;
  if (layer.stages.size() > 1 && !layer.is_side_by_side()) {
    const std::int64_t largest_cluster = target.sm == 90 ? 8 : 1;
    for (std::int64_t blocks = 1; blocks <= largest_cluster; blocks *= 2) counts.push_back(blocks);
    return counts;
  }
  std::int64_t filters = 0;
  for (const plan::Stage& stage : layer.stages)
    filters = std::max(filters, geometry_of(stage).filters());
  for (std::int64_t slice = 16; slice < 2 * filters && slice <= 256; slice *= 2)
    counts.push_back(ceil_div(filters, slice));
  return counts;
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  Tactics found;
  const plan::Spatial& size = geometry_of(layer).window.output;
  if (layer.input().extent.batch * plan::volume(size) > kMostPixels) return found;
  for (const std::int64_t pixels : {8, 16, 32})
    for (const std::int64_t slices : counts_of_slices(layer, target)) {
      std::optional<Layout> layout = few_pixels::lay_out(layer, target, pixels, slices);
      if (!layout || layout->tiles(layer, layer.input().extent.batch) > layout->most_tiles)
        continue;
      found.push_back(std::make_shared<FewPixelsTactic>(layer, target, *std::move(layout)));
    }
  return found;
}

}  // namespace

const Family kFewPixels{"few_pixels", takes, applies, tactics};

}  // namespace qfuse::cuda
