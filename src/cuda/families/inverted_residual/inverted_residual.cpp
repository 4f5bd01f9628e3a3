#include <bit>
#include <cstring>
#include <utility>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/device/hopper/wgmma.h"
#include "cuda/device/sweep/sweep.h"
#include "cuda/families/families.h"
#include "cuda/families/inverted_residual/block_shape.h"
#include "cuda/jit/epilogue_code.h"
#include "plan/ir/overlap.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostPixelBytes = 512;  // A thread holds an eighth as many words.
constexpr std::int64_t kLongestWindow = 7;
constexpr std::int64_t kMostProjectedChannels = 256;

using ChannelRow = std::vector<std::int32_t>;

ChannelRow bits_of(const std::vector<float>& values) {
  ChannelRow row;
  for (const float value : values) row.push_back(std::bit_cast<std::int32_t>(value));
  return row;
}

/// For StripTaps::weights.
std::vector<ChannelRow> tap_rows(const BlockStages& stages) {
  const plan::Spatial& kernel = stages.window.kernel;
  const bool has_codes = is_integer_code(stages.depthwise.operand_type);
  std::vector rows(kernel[1] * stages.row_weights(), ChannelRow(stages.depthwise.filters()));
  const std::vector<float> weights = to_floats(stages.depthwise.weights);
  for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
    const std::int64_t column = i % kernel[2];
    const std::int64_t slot =
        i / kernel[2] % kernel[1] * stages.row_weights() + (has_codes ? column / 4 : column);
    rows[slot][i / (kernel[1] * kernel[2])] |=
        has_codes ? (static_cast<std::int32_t>(weights[i]) & 0xff) << (column % 4 * 8)
                  : std::bit_cast<std::int32_t>(weights[i]);
  }
  return rows;
}

/// As ChannelPair::load_constants() reads them. A row that is not needed may be empty.
std::vector<ChannelRow> channel_rows(const plan::Layer& layer) {
  const BlockStages stages(layer);
  ChannelRow padding;
  for (std::int64_t channel = 0; channel < stages.depthwise.filters(); ++channel)
    padding.push_back(static_cast<std::int32_t>(
        (plan::zero_point_of(stages.depthwise, channel) & 0xff) * 0x01010101U));
  std::vector rows{initial_sums(stages.widening), padding, initial_sums(stages.depthwise)};
  for (ChannelRow& row : tap_rows(stages)) rows.push_back(std::move(row));
  for (const plan::Stage& stage : std::span(layer.stages).first(2))
    for (const std::vector<float>& table : translate_epilogue(stage).tables)
      rows.push_back(bits_of(table));
  return rows;
}

/// For Widening::weights. A product's rows g and g + 8 are two adjacent filters.
void pack_widening(const BlockStages& stages, std::byte* packed) {
  const Tensor& weights = stages.widening.weights;
  const std::int64_t row_bytes = std::ssize(weights.bytes()) / stages.widening.filters();
  for (std::int64_t filter = 0; filter < stages.widening.filters(); ++filter)
    for (std::int64_t byte = 0; byte < row_bytes; byte += 4) {
      const std::int64_t lane = filter % 16 / 2 * 4 + byte % 16 / 4;
      const std::int64_t piece = 32 * (filter / 16 * stages.steps() + byte / 32) + lane;
      std::memcpy(packed + 16 * piece + 4 * (byte % 32 / 16 * 2 + filter % 2),
                  &weights.bytes()[filter * row_bytes + byte],
                  std::min<std::int64_t>(row_bytes - byte, 4));
    }
}

class InvertedResidualTactic final : public Tactic {
 public:
  explicit InvertedResidualTactic(const BlockShape& shape)
      : Tactic(kInvertedResidual.name, shape.name(), shape.microseconds), shape_(shape) {}

  bool is_variant() const override { return shape_.uses_wgmma; }

  std::string source(const plan::Layer& layer) const override {
    const BlockStages stages(layer);
    KernelSource source(layer);
    source.begin("struct Block")
        .window("kWindow", stages.window)
        .flag("kHasZeroPoint", stages.widening.input_zero_point != 0)
        .flag("kPadsWithZeros", plan::pads_with_zeros(stages.depthwise))
        .flag("kProjects", stages.projects)
        .flag("kGathersSums", stages.gathers_sums)
        .flag("kUsesWgmma", shape_.uses_wgmma)
        .flag("kUnrolls", shape_.unrolls)
        .integer("kStagedOutput", stages.staged_output)
        .integer("kSummedOutput", stages.gathers_sums ? plan::index_among(layer.stages[1].outputs,
                                                                          layer.stages.back().input)
                                                      : 0)
        .integer("kColumns", shape_.columns)
        .integer("kSamples", shape_.samples)
        .integer("kHaloColumns", shape_.halo_columns)
        .integer("kTileWidth", shape_.tile_width)
        .integer("kTileHeight", shape_.tile_height)
        .integer("kChunkRows", shape_.chunk_rows)
        .integer("kStages", shape_.stages)
        .integer("kWarps", shape_.warps)
        .integer("kBlocksPerSm", shape_.blocks_per_sm)
        .integer("kPaddedChannels", padded_channels(stages))
        .integer("kWideningBytes", widening_bytes(stages));
    if (shape_.uses_wgmma)
      source.function(
          wgmma_function(stages.widening.operand_type, shape_.input_slots(), Pixels::as_columns));
    source.end();
    if (shape_.projection)
      shape_.projection->define(source, "Product", layer, layer.stages.back());
    else
      source.begin("struct Product").end();
    return source.integer("kSharedBytes", shape_.shared_bytes).include(family());
  }

  /// The weights of the first product, the rows of constants, then the weights of the second.
  Constants pack(const plan::Layer& layer) const override {
    const BlockStages stages(layer);
    const std::vector<ChannelRow> rows = channel_rows(layer);
    const std::int64_t row_bytes = 4 * padded_channels(stages);
    Tensor packed(DType::u8, {widening_bytes(stages) + std::ssize(rows) * row_bytes});
    pack_widening(stages, packed.bytes().data());
    for (std::int64_t i = 0; i < std::ssize(rows); ++i)
      std::ranges::copy(std::as_bytes(std::span(rows[i])),
                        &packed.bytes()[widening_bytes(stages) + i * row_bytes]);
    return shape_.projection ? shape_.projection->pack(layer.stages.back(), {packed})
                             : Constants{packed};
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    const BlockStages stages(layer);
    return {.blocks = ceil_div(samples, shape_.samples) * shape_.tiles(stages.window),
            .filter_tiles = shape_.slices(stages),
            .threads = 32 * shape_.warps,
            .shared_bytes = shape_.shared_bytes};
  }

 private:
  std::int64_t padded_channels(const BlockStages& stages) const {
    return 16 * shape_.warps * shape_.slices(stages);
  }
  std::int64_t widening_bytes(const BlockStages& stages) const {
    return padded_channels(stages) * 32 * stages.steps();
  }

  BlockShape shape_;
};

bool takes(const plan::Layer& layer, const Target&) {
  if (layer.stages.size() < 2 || layer.stages.size() > 3) return false;
  const auto* widening = layer.head().as<plan::Convolution>();
  const auto* depthwise = layer.stages[1].as<plan::Convolution>();
  return widening && plan::is_per_pixel(*widening) && depthwise && plan::is_depthwise(*depthwise) &&
         !layer.head().outputs.front().is_stored;
}

Verdict types_apply(const plan::Layer& layer, const Target& target) {
  for (const plan::Stage& stage : layer.stages) {
    const auto* conv = stage.as<plan::Convolution>();
    if (!conv) continue;
    if (conv->operand_type == DType::f32 || BlockStages(layer).staged_bytes > 2)
      return Verdict::no("needs INT8, FP8, FP16 or BF16 throughout")
          .unless("quantize the block, or add --fp16");
    if (target.sm < 80 || !target.tensor_cores)
      return Verdict::no("needs the tensor cores of sm_80 or later");
    if (Verdict verdict = weights_apply(*conv); !verdict) return verdict;
  }
  return Verdict::yes();
}

Verdict applies(const plan::Layer& layer, const Target& target) {
  const BlockStages stages(layer);
  const plan::Window& window = stages.window;
  const std::int64_t channels = stages.depthwise.filters();
  if (Verdict verdict = types_apply(layer, target); !verdict) return verdict;
  if (!plan::is_flat(window) || window.dilation[1] > 1 || window.dilation[2] > 1 ||
      std::ranges::max(window.kernel) > kLongestWindow || window.stride[1] > 2 ||
      window.stride[2] > 2)
    return Verdict::no("needs a 2D window of at most {0}x{0}, strides up to 2 and no dilation",
                       kLongestWindow);
  if (channels != stages.widening.filters())
    return Verdict::no("needs one depthwise filter for each channel");
  if (!has_aligned_pixels(layer.input()) || 32 * stages.steps() > kMostPixelBytes)
    return Verdict::no("needs input pixels of at most {} bytes, aligned to 16", kMostPixelBytes);
  if (!stages.projects) return Verdict::yes();
  if (channels > kMostProjectedChannels)
    return Verdict::no("needs at most {} channels for the last convolution",
                       kMostProjectedChannels);
  // Zero weights cancel the codes after a pixel's last channel, but not a NaN.
  const DType type = layer.stages.back().input.type;
  if (!is_integer_code(type) && channels * size_of(type) % 32 != 0)
    return Verdict::no("needs a multiple of {} channels for the last convolution",
                       32 / size_of(type));
  return Verdict::yes();
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  Tactics found;
  for (const BlockShape& shape : search_block_shapes(layer, target))
    found.push_back(std::make_shared<InvertedResidualTactic>(shape));
  return found;
}

}  // namespace

const Family kInvertedResidual{"inverted_residual", takes, applies, tactics};

}  // namespace qfuse::cuda
