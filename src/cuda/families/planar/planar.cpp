#include <algorithm>
#include <optional>
#include <set>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/device/convolution_stages.h"
#include "cuda/families/families.h"
#include "cuda/families/planar/tile.h"
#include "cuda/jit/epilogue_code.h"
#include "cuda/jit/source.h"

namespace qfuse::cuda {
namespace {

/// A float holds the sum of this many products of two differences of codes exactly.
constexpr std::int64_t kMostTapsOnCodes = (1 << 24) / (255 * 255);
constexpr std::int64_t kLongestDepthStride = 8;  // The kernel unrolls it.
constexpr std::int64_t kMostThreads = 512;

class PlanarTactic final : public Tactic {
 public:
  PlanarTactic(const plan::Layer& layer, const Target& target, const PlanarTile& tile)
      : Tactic(kPlanar.name, tile.name(), cuda::estimate_us(layer, target, tile)),
        tile_(tile),
        layout_(layer, target, tile) {}

  std::string source(const plan::Layer& layer) const override {
    const plan::Convolution& conv = geometry_of(layer);
    const plan::Conversion conversion = as_convolution(layer).value().conversion;
    return KernelSource(layer)
        .integer("kStage", index_of(branches_of(layer).front(), layer))
        .flag("kChecksInput", narrows_its_input(layer))
        .window("kWindow", conv.window)
        .type("kOperandType", conv.operand_type)
        .real("kInputScale", conversion.scale)
        .type("kInputPassesThrough", conversion.passes_through)
        .integer("kInputZeroPoint", conv.input_zero_point)
        .integer("kDepth", tile_.depth)
        .integer("kBands", tile_.bands)
        .integer("kColumns", tile_.columns)
        .integer("kRows", tile_.rows)
        .integer("kSweeps", tile_.sweeps)
        .integer("kPlanesAhead", tile_.planes_ahead)
        .integer("kStageRows", layout_.input[1])
        .integer("kStageColumns", layout_.input[2])
        .integer("kRowPieces", layout_.row_pieces)
        .integer("kPitch", layout_.pitch)
        .integer("kStages", layout_.stages)
        .integer("kSharedBytes", layout_.shared_bytes)
        .integer("kBlocksPerSm", layout_.blocks_per_sm)
        .include(family());
  }

  /// Weights are [filter][column][plane][row], as floats less their zero points.
  Constants pack(const plan::Layer& layer) const override {
    const plan::Convolution& conv = geometry_of(layer);
    const std::int64_t taps = plan::volume(conv.window.kernel);
    const std::int64_t width = conv.window.kernel[2];
    const std::vector<float> weights = to_floats(conv.weights);
    Constants constants{.weights = Tensor(DType::f32, {conv.filters(), taps})};
    for (std::int64_t filter = 0; filter < conv.filters(); ++filter) {
      const auto zero =
          static_cast<float>(conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[filter]);
      const auto packed = constants.weights.values<float>().subspan(filter * taps, taps);
      for (std::int64_t tap = 0; tap < taps; ++tap)
        packed[tap % width * (taps / width) + tap / width] = weights[filter * taps + tap] - zero;
    }
    for (const std::vector<float>& table : translate_epilogue(branches_of(layer).front()).tables)
      constants.tables.insert(constants.tables.end(), table.begin(), table.end());
    return constants;
  }

  Grid grid(const plan::Layer&, std::int64_t samples) const override {
    return {.blocks = samples * layout_.blocks_per_sample,
            .threads = tile_.threads(),
            .shared_bytes = layout_.shared_bytes};
  }

 private:
  PlanarTile tile_;
  PlanarLayout layout_;
};

/// The size of the fewest equal parts of at most `most` that cover `extent`.
std::int64_t even_part(std::int64_t extent, std::int64_t most) {
  return ceil_div(extent, ceil_div(extent, most));
}

/// A thread makes up to `outputs` in a plane: rows, and more columns where rows are too few.
PlanarTile shape_threads(const plan::Spatial& size, std::int64_t outputs, std::int64_t columns) {
  PlanarTile tile{.rows = even_part(size[1], outputs)};
  tile.sweeps = even_part(ceil_div(size[2], columns), std::max(outputs / size[1], std::int64_t{1}));
  tile.columns = even_part(ceil_div(size[2], tile.sweeps), columns);
  if (tile.columns < size[2]) tile.columns = round_up(tile.columns, 32);
  return tile;
}

/// Completes `tile` with the bands and the depth that the cost model likes best, if any fit.
std::optional<PlanarTile> best_block(const plan::Layer& layer, const Target& target,
                                     PlanarTile tile) {
  const plan::Spatial& size = geometry_of(layer).window.output;
  std::optional<PlanarTile> best;
  for (std::int64_t bands = 1; bands * tile.columns <= kMostThreads; bands *= 2)
    for (std::int64_t segments = 1; segments <= size[0]; segments *= 2) {
      tile.bands = even_part(ceil_div(size[1], tile.rows), bands);
      tile.depth = ceil_div(size[0], segments);
      if (PlanarLayout(layer, target, tile).blocks_per_sm > 0 &&
          (!best || estimate_us(layer, target, tile) < estimate_us(layer, target, *best)))
        best = tile;
    }
  return best;
}

bool takes(const plan::Layer& layer, const Target&) {
  const std::optional<ConvolutionStages> stages = as_convolution(layer);
  return stages && stages->branches.size() == 1 && !stages->gathers_moments &&
         !stages->gathers_sums && stages->conv().channel_zero_points.empty();
}

Verdict applies(const plan::Layer& layer, const Target&) {
  const plan::Convolution& conv = geometry_of(layer);
  const auto has_rows = [](const plan::View& view) { return view.stride.spatial[2] == 1; };
  if (conv.channels_per_group() != 1 || !has_rows(layer.input()) ||
      std::ranges::none_of(layer.outputs(), has_rows))
    return Verdict::no("needs a depthwise convolution between channels-first tensors");
  if (as_convolution(layer).value().max_pool) return Verdict::no("fuses no max-pool");
  const std::int64_t taps = plan::volume(conv.window.kernel);
  if (is_integer_code(conv.operand_type) && taps > kMostTapsOnCodes)
    return Verdict::no("needs at most {} taps on codes; got {}", kMostTapsOnCodes, taps);
  if (conv.window.stride[0] > kLongestDepthStride)
    return Verdict::no("needs a stride in depth of at most {}; got {}", kLongestDepthStride,
                       conv.window.stride[0]);
  return Verdict::yes();
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const plan::Window& window = geometry_of(layer).window;
  Tactics found;
  std::set<std::string> names;
  const auto offer = [&](std::int64_t outputs) {
    for (const std::int64_t columns : {64, 160, 512})
      for (const std::int64_t planes_ahead : {2, 4}) {
        PlanarTile shape = shape_threads(window.output, outputs, columns);
        shape.planes_ahead = std::min(planes_ahead, window.input[0]);
        const std::optional<PlanarTile> tile = best_block(layer, target, shape);
        if (tile && names.insert(tile->name()).second)
          found.push_back(std::make_shared<PlanarTactic>(layer, target, *tile));
      }
  };
  for (const std::int64_t outputs : {5, 8, 16}) offer(outputs);
  if (found.empty()) offer(2);  // Large windows leave room for no more.
  return found;
}

}  // namespace

const Family kPlanar{"planar", takes, applies, tactics};

}  // namespace qfuse::cuda
