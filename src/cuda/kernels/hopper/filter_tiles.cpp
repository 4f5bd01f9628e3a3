#include "cuda/kernels/hopper/filter_tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/kernels/epilogue_code.h"
#include "cuda/kernels/hopper/borders.h"

namespace qfuse::cuda {
namespace {

/// The instruction names every accumulator register, which no template can spell.
std::string wgmma_function(DType type, std::int64_t width) {
  const bool codes = is_integer_code(type);
  const std::int64_t count = width / 2;
  std::string registers;
  std::string operands;
  for (std::int64_t i = 0; i < count; ++i) {
    registers += formatted("{}%{}", i > 0 ? "," : "", i);
    operands += formatted(R"({}"+{}"(sums[{}]))", i > 0 ? "," : "", codes ? 'r' : 'f', i);
  }
  const std::string_view types = type == DType::i8    ? "k32.s32.s8.s8"
                                 : type == DType::u8  ? "k32.s32.u8.s8"
                                 : type == DType::f16 ? "k16.f32.f16.f16"
                                                      : "k8.f32.tf32.tf32";
  const std::string_view signs_and_transposes = codes                ? ""
                                                : type == DType::f16 ? ", 1, 1, 0, 0"
                                                                     : ", 1, 1";
  return formatted(
      "INLINE void wgmma({}* sums, u64 pixels, u64 filters, int accumulate) {{\n"
      "  asm volatile(\"{{.reg .pred p; setp.ne.b32 p, %{}, 0;\"\n"
      "      \"wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, %{}, %{}, p{};}}\"\n"
      "      : {} : \"l\"(pixels), \"l\"(filters), \"r\"(accumulate));\n}}\n",
      codes ? "int" : "float", count + 2, width, types, registers, count, count + 1,
      signs_and_transposes, operands);
}

}  // namespace

Verdict wgmma_applies(const plan::Layer& layer, const Target& target) {
  const auto& conv = std::get<plan::Convolution>(layer.operation);
  if (target.sm != 90) return Verdict::no("needs sm_90; the target is sm_{}", target.sm);
  if (!target.tensor_cores)
    return Verdict::no("needs tensor cores, which --no-tensor-cores forbids");
  if (conv.operand_type == DType::f32 && !conv.allow_tf32)
    return Verdict::no("multiplies float32 as TF32, which --no-tf32 forbids");
  if (conv.groups != 1) return Verdict::no("needs one group; got {}", conv.groups);
  if (conv.weights.type() == DType::u8 || !conv.weight_zero_points.empty())
    return Verdict::no("needs weights that fit int8 once their zero point is taken off");
  return Verdict::yes();
}

FilterTiles::FilterTiles(const plan::Layer& layer, std::int64_t width)
    : width_(width), count_(ceil_div(layer.outputs.front().extent.channels, width)), run_(4) {
  for (const plan::View& output : layer.outputs) run_ = std::max(run_, 16 / size_of(output.type));
  while (width % (4 * run_) != 0) run_ /= 2;
}

std::int64_t FilterTiles::filter_in_column(std::int64_t column) const {
  // Lane q of a row's four holds columns 2q and 2q + 1 of every 8.
  const std::int64_t in_span = column % (4 * run_);
  return column - in_span + in_span % 8 / 2 * run_ + in_span / 8 * 2 + in_span % 2;
}

KernelSource FilterTiles::source(const plan::Layer& layer) const {
  const auto& conv = std::get<plan::Convolution>(layer.operation);
  const Borders borders(conv.window);
  return KernelSource(layer)
      .window("kWindow", conv.window)
      .type("kOperandType", conv.operand_type)
      .integer("kTileFilters", width_)
      .integer("kRun", run_)
      .flag("kHasZeroPoint", conv.input_zero_point != 0)
      .spatial("kInnerBegin", borders.inner_begin)
      .spatial("kInnerEnd", borders.inner_end)
      .spatial("kBorderClasses", borders.classes)
      .function(wgmma_function(conv.operand_type, width_));
}

Constants FilterTiles::pack_epilogue(const plan::Layer& layer) const {
  const auto& conv = std::get<plan::Convolution>(layer.operation);
  const std::vector<std::vector<float>> tables = translate_epilogue(layer).tables;
  Constants constants;
  for (std::int64_t tile = 0; tile < count_; ++tile)
    for (const std::vector<float>& table : tables)
      for (std::int64_t i = 0; i < width_; ++i) {
        // Each 16 entries are the next four channels of the four lanes.
        const std::int64_t in_span = i % (4 * run_);
        const std::int64_t filter =
            tile * width_ + i - in_span + i % 16 / 4 * run_ + in_span / 16 * 4 + i % 4;
        constants.tables.push_back(filter < conv.filters() ? table[filter] : 0);
      }
  if (conv.input_zero_point != 0)
    constants.corrections = zero_point_corrections(conv, count_ * width_);
  return constants;
}

Tensor as_multiplied(const Tensor& weights) {
  if (weights.type() != DType::f32) return weights;
  Tensor rounded(DType::f32, weights.shape());
  std::ranges::transform(
      weights.values<float>(), rounded.values<float>().begin(), [](float weight) {
        const auto bits = std::bit_cast<std::uint32_t>(weight);
        return std::isfinite(weight) ? std::bit_cast<float>((bits + 0x1000U) & ~0x1fffU) : weight;
      });
  return rounded;
}

std::int64_t table_bytes_per_filter(const plan::Layer& layer) {
  return 4 * std::max<std::int64_t>(1, std::ssize(translate_epilogue(layer).tables));
}

}  // namespace qfuse::cuda
