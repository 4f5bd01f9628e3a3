#include "cuda/kernels/fragments/filter_tiles.h"

#include <algorithm>

#include "core/math.h"
#include "cuda/kernels/epilogue_code.h"
#include "cuda/kernels/fragments/borders.h"

namespace qfuse::cuda {

Verdict tensor_cores_apply(const plan::Convolution& conv, const Target& target) {
  if (!target.tensor_cores)
    return Verdict::no("needs tensor cores, which --no-tensor-cores forbids");
  if (conv.weights.type() == DType::u8 || !conv.weight_zero_points.empty())
    return Verdict::no("needs weights that fit int8 once their zero point is taken off");
  return Verdict::yes();
}

FilterTiles::FilterTiles(const plan::Layer& layer, std::int64_t width, std::int64_t product_width)
    : width_(width),
      product_width_(product_width),
      count_(ceil_div(layer.outputs.front().extent.channels, width)),
      run_(4) {
  for (const plan::View& output : layer.outputs) run_ = std::max(run_, 16 / size_of(output.type));
  while (product_width % (4 * run_) != 0) run_ /= 2;
}

std::int64_t FilterTiles::filter_in_column(std::int64_t column) const {
  // Lane q of a row's four holds columns 2q and 2q + 1 of every 8.
  const std::int64_t in_span = column % (4 * run_);
  return column - in_span + in_span % 8 / 2 * run_ + in_span / 8 * 2 + in_span % 2;
}

KernelSource FilterTiles::source(const plan::Layer& layer, const plan::Convolution& conv) const {
  const Borders borders(conv.window);
  return KernelSource(layer)
      .spatial("kSumsSize", conv.window.output)
      .type("kOperandType", conv.operand_type)
      .integer("kTileFilters", width_)
      .integer("kRun", run_)
      .flag("kHasZeroPoint", conv.input_zero_point != 0)
      .spatial("kInnerBegin", borders.inner_begin)
      .spatial("kInnerEnd", borders.inner_end)
      .spatial("kBorderClasses", borders.classes);
}

Constants FilterTiles::pack_epilogue(const plan::Layer& layer,
                                     const plan::Convolution& conv) const {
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

std::int64_t table_bytes_per_filter(const plan::Layer& layer) {
  return 4 * std::max<std::int64_t>(1, count_tables(layer.epilogue));
}

}  // namespace qfuse::cuda
