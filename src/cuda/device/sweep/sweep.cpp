#include "cuda/device/sweep/sweep.h"

#include <algorithm>
#include <bit>

#include "core/elements.h"

namespace qfuse::cuda {
namespace {

/// Sums of codes that dp4a cannot take are floats, which start at the zero point's correction.
constexpr std::int64_t kMostTapsInFloats = (1 << 24) / (2 * 255 * 255);
constexpr std::int64_t kLongestDepthStride = 4;  // The kernel unrolls it.
constexpr std::int64_t kBankBytes = 128;

std::int64_t quad_step(const plan::Window& window) {
  return std::max<std::int64_t>(window.dilation[2], 4);
}

}  // namespace

Verdict sweep_applies(const plan::Layer& layer) {
  const plan::Convolution& conv = geometry_of(layer);
  const std::int64_t group = conv.channels_per_group();
  const bool groups_fit_words = product_of(conv) == Product::group_words && 4 % group == 0 &&
                                conv.filters() == layer.input().extent.channels;
  if (conv.groups == 1 || (group > 1 && !groups_fit_words))
    return Verdict::no(
        "needs a depthwise convolution, or INT8 groups of 2 or 4 channels and filters");
  if (converts_or_pools(layer)) return Verdict::no("fuses no input conversion or max-pool");
  const std::int64_t taps = plan::volume(conv.window.kernel);
  if (is_integer_code(conv.operand_type) && product_of(conv) == Product::floats &&
      taps > kMostTapsInFloats)
    return Verdict::no("needs at most {} taps where weights do not fit int8; got {}",
                       kMostTapsInFloats, taps);
  if (conv.window.stride[0] > kLongestDepthStride)
    return Verdict::no("needs a stride in depth of at most {}; got {}", kLongestDepthStride,
                       conv.window.stride[0]);
  return Verdict::yes();
}

std::vector<std::int32_t> initial_sums(const plan::Convolution& conv) {
  if (plan::pads_with_zeros(conv)) return {};
  const std::vector<float> weights = to_floats(conv.weights);
  const std::int64_t terms = std::ssize(weights) / conv.filters();
  std::vector<std::int32_t> sums(conv.filters());
  for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
    const std::int64_t filter = i / terms;
    const std::int32_t zero = conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[filter];
    sums[filter] -=
        plan::zero_point_of(conv, filter) * (static_cast<std::int32_t>(weights[i]) - zero);
  }
  return sums;
}

Product product_of(const plan::Convolution& conv) {
  if (conv.weights.type() != DType::i8 || !conv.weight_zero_points.empty()) return Product::floats;
  return conv.channels_per_group() == 1 ? Product::quads : Product::group_words;
}

std::string PlaneSweep::name() const {
  std::string text = formatted("{}x{}x{}x{} thread={}x{} stages={}", depth, height(), width(),
                               slice, rows, columns, stages);
  if (phases > 1) text += formatted(" phases={}", phases);
  if (diagonal) text += " diagonal";
  if (!weights_in_registers) text += " shared_weights";
  return text;
}

std::int64_t PlaneSweep::row_slots(const plan::Convolution& conv) const {
  if (product_of(conv) != Product::quads) return conv.window.kernel[2];
  return phases * ((inputs_under(conv.window, 2, 1) + phases - 2) / quad_step(conv.window) + 1);
}

/// Each team starts in the bank after the last of the team before it.
std::int64_t PlaneSweep::group_bytes(const plan::Convolution& conv) const {
  const std::int64_t slice_bytes = slice * size_of(conv.operand_type);
  if (diagonal) {
    // A warp reads only its own 16 filters of each team.
    const std::int64_t own = 16 * size_of(conv.operand_type);
    return (columns * conv.window.stride[2] * slice_bytes / own | 1) * own;
  }
  return slice_bytes + round_up((columns * conv.window.stride[2] - 1) * slice_bytes, kBankBytes);
}

/// So does each band, if some padding achieves that.
std::int64_t PlaneSweep::row_bytes(const plan::Convolution& conv) const {
  const std::int64_t slice_bytes = slice * size_of(conv.operand_type);
  const std::int64_t last = inputs_under(conv.window, 2, width()) - 1;
  const std::int64_t group = columns * conv.window.stride[2];
  const std::int64_t least = last / group * group_bytes(conv) + (last % group + 1) * slice_bytes;
  for (std::int64_t bytes = least; bands > 1 && bytes < least + kBankBytes; bytes += 16)
    if ((rows * conv.window.stride[1] * bytes - across * group_bytes(conv)) % kBankBytes == 0)
      return bytes;
  return least;
}

std::int64_t PlaneSweep::stage_bytes(const plan::Convolution& conv) const {
  return inputs_under(conv.window, 1, height()) * row_bytes(conv);
}

std::int64_t PlaneSweep::shared_bytes(const plan::Convolution& conv) const {
  return stages * stage_bytes(conv) + (weights_in_registers ? 0 : 4 * slots(conv) * slice);
}

std::int64_t PlaneSweep::blocks(const plan::Convolution& conv, std::int64_t samples) const {
  const plan::Spatial& size = conv.window.output;
  const std::int64_t runs = sweeps_through_samples(conv.window)
                                ? ceil_div(samples * size[0], depth)
                                : samples * ceil_div(size[0], depth);
  return runs * ceil_div(size[1], height()) * ceil_div(size[2], width()) *
         ceil_div(conv.filters(), slice);
}

void PlaneSweep::define(KernelSource& source, const plan::Layer& layer) const {
  const plan::View& input = layer.input();
  const plan::Convolution& conv = geometry_of(layer);
  const plan::Spatial& size = conv.window.output;
  source.begin("struct Depthwise")
      .sizes("kTiles",
             {ceil_div(size[0], depth), ceil_div(size[1], height()), ceil_div(size[2], width())})
      .integer("kStage", index_of(branches_of(layer).front(), layer))
      .view("kInput", input)
      .window("kWindow", conv.window)
      .integer("kFilters", conv.filters())
      .integer("kInputZeroPoint", conv.input_zero_point)
      .flag("kChannelZeroPoints", !conv.channel_zero_points.empty())
      .flag("kCopiesPieces", conv.filters() == input.extent.channels && has_aligned_pixels(input))
      .flag("kQuads", product_of(conv) == Product::quads)
      .flag("kGroupWords", product_of(conv) == Product::group_words)
      .flag("kDiagonal", diagonal)
      .flag("kThroughSamples", sweeps_through_samples(conv.window))
      .integer("kSlice", slice)
      .integer("kRows", rows)
      .integer("kColumns", columns)
      .integer("kBands", bands)
      .integer("kAcross", across)
      .integer("kDepth", depth)
      .integer("kStages", stages)
      .integer("kPhases", phases)
      .flag("kWeightsInRegisters", weights_in_registers)
      .integer("kGroupBytes", group_bytes(conv))
      .integer("kRowBytes", row_bytes(conv))
      .integer("kWorkers", workers())
      .integer("kThreads", threads)
      .integer("kBlocksPerSm", blocks_per_sm)
      .end();
}

Tensor PlaneSweep::pack(const plan::Convolution& conv,
                        const std::vector<std::vector<float>>& tables) const {
  const std::int64_t padded_filters = round_up(conv.filters(), slice);
  const std::int64_t taps = plan::volume(conv.window.kernel);
  const std::int64_t tap_columns = conv.window.kernel[2];
  const std::int64_t per_row = row_slots(conv);
  const std::int64_t initial_row = slots(conv);
  const std::int64_t group = conv.channels_per_group();
  const Product product = product_of(conv);
  const std::vector<float> weights = to_floats(conv.weights);
  const std::vector<std::int32_t> initial = initial_sums(conv);

  const std::vector<std::int32_t>& zero_points = conv.channel_zero_points;
  const std::int64_t first_table_row = initial_row + (zero_points.empty() ? 1 : 2);
  Tensor packed(DType::i32, {first_table_row + std::ssize(tables), padded_filters});
  std::ranges::transform(zero_points,
                         packed.bytes().data() + 4 * (initial_row + 1) * padded_filters,
                         [](std::int32_t code) { return static_cast<std::byte>(code); });
  for (std::int64_t filter = 0; filter < conv.filters(); ++filter) {
    const auto word = [&](std::int64_t row) -> std::int32_t& {
      return packed.values<std::int32_t>()[row * padded_filters + filter];
    };
    const auto zero =
        static_cast<float>(conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[filter]);
    for (std::int64_t i = 0; i < taps * group; ++i) {
      const std::int64_t tap = i / group;
      const float weight = weights[filter * taps * group + i] - zero;
      const auto put_byte = [&](std::int64_t slot, std::int64_t byte) {
        word(slot) |= (static_cast<std::int32_t>(weight) & 0xff) << (8 * byte);
      };
      if (product == Product::floats) word(tap) = std::bit_cast<std::int32_t>(weight);
      if (product == Product::group_words) put_byte(tap, filter % 4 / group * group + i % group);
      for (std::int64_t phase = 0; product == Product::quads && phase < phases; ++phase) {
        const std::int64_t pixel = phase + tap % tap_columns * conv.window.dilation[2];
        const std::int64_t step = quad_step(conv.window);
        put_byte(tap / tap_columns * per_row + phase * per_row / phases + pixel / step,
                 pixel % step);
      }
    }
    if (!initial.empty())
      word(initial_row) = product != Product::floats
                              ? initial[filter]
                              : std::bit_cast<std::int32_t>(static_cast<float>(initial[filter]));
    for (std::int64_t table = 0; table < std::ssize(tables); ++table)
      word(first_table_row + table) = std::bit_cast<std::int32_t>(tables[table][filter]);
  }
  return packed;
}

}  // namespace qfuse::cuda
