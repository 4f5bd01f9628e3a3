#include "cuda/device/fragments/filter_tiles.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "core/math.h"
#include "cuda/device/fragments/borders.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {

Verdict weights_apply(const plan::Convolution& conv) {
  if (conv.weights.type() == DType::u8 || !conv.weight_zero_points.empty())
    return Verdict::no("needs weights that fit int8 once their zero point is taken off")
        .unless("quantize the weights symmetrically, to int8 with zero point 0");
  return Verdict::yes();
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

FilterTiles::FilterTiles(Branches branches, std::int64_t width, std::int64_t product_width)
    : width_(width), product_width_(product_width) {
  for (const plan::Stage& branch : branches)
    for (const plan::View& output : branch.outputs)
      run_ = std::max(run_, 16 / size_of(output.type));
  while (product_width % (4 * run_) != 0) run_ /= 2;

  // Shorter runs make narrower stores, but leave fewer idle columns between the branches.
  const std::int64_t longest_run = std::exchange(run_, 4);
  place_branches(branches);
  const std::int64_t fewest_columns = round_up(used_columns_, width);
  for (run_ = longest_run;; run_ /= 2) {
    place_branches(branches);
    if (8 * round_up(used_columns_, width) <= 9 * fewest_columns) break;
  }
  count_ = ceil_div(used_columns_, width);
}

void FilterTiles::place_branches(Branches branches) {
  const bool grouped = branches.size() > 1 && geometry_of(branches.front()).groups > 1;
  first_columns_.clear();
  used_columns_ = 0;
  for (const plan::Stage& branch : branches) {
    first_columns_.push_back(round_up(used_columns_, grouped ? width_ : 4 * run_));
    used_columns_ = first_columns_.back() + branch.outputs.front().extent.channels;
  }
}

plan::Window FilterTiles::corrected_window(const plan::Convolution& conv) const {
  // Without a zero point, borders would only set sizes apart that could share a kernel.
  if (conv.input_zero_point != 0 && !pads_with_zero_point_) return conv.window;
  return {.input = conv.window.kernel, .kernel = conv.window.kernel};
}

std::int64_t FilterTiles::filter_in_column(std::int64_t column) const {
  // Lane q of a row's four holds columns 2q and 2q + 1 of every 8.
  const std::int64_t in_span = column % (4 * run_);
  return column - in_span + in_span % 8 / 2 * run_ + in_span / 8 * 2 + in_span % 2;
}

void FilterTiles::add_constants(KernelSource& source, const plan::Layer& layer,
                                Branches branches) const {
  const plan::Convolution& conv = geometry_of(branches.front());
  const Borders borders(corrected_window(conv));
  source.view("kInput", layer.input())
      .integer("kFirstStage", index_of(branches.front(), layer))
      .integer("kBranchCount", std::ssize(branches))
      .integer("kTableCount", most_tables(branches))
      .flag("kGathersMoments", gathers_moments(layer))
      .integer("kGroups", conv.groups)
      .sizes("kSumsSize", conv.window.output)
      .type("kOperandType", conv.operand_type)
      .integer("kTileFilters", width_)
      .integer("kFilterTiles", count_)
      .integers("kFirstColumns", first_columns_)
      .integer("kRun", run_)
      .flag("kHasZeroPoint", conv.input_zero_point != 0)
      .sizes("kInnerBegin", borders.inner_begin)
      .sizes("kInnerEnd", borders.inner_end)
      .sizes("kBorderClasses", borders.classes);
}

Constants FilterTiles::pack_epilogue(Branches branches) const {
  const std::int64_t columns = count_ * width_;
  const std::int64_t table_count = most_tables(branches);
  Constants constants{.tables = std::vector<float>(table_count * columns)};
  auto first_column = first_columns_.begin();
  for (const plan::Stage& branch : branches) {
    const plan::Convolution& own = geometry_of(branch);
    const std::int64_t first = *first_column++;
    const std::vector<std::vector<float>> tables = translate_epilogue(branch).tables;
    for (std::int64_t i = 0; i < round_up(own.filters(), 4 * run_); ++i) {
      // Each 16 entries are the next four channels of the four lanes.
      const std::int64_t in_span = i % (4 * run_);
      const std::int64_t filter = i - in_span + i % 16 / 4 * run_ + in_span / 16 * 4 + i % 4;
      const std::int64_t tile = (first + i) / width_;
      for (std::int64_t t = 0; t < std::ssize(tables) && filter < own.filters(); ++t)
        constants.tables[(tile * table_count + t) * width_ + (first + i) % width_] =
            tables[t][filter];
    }

    if (own.input_zero_point == 0) continue;
    const std::vector<std::int32_t> corrections =
        zero_point_corrections(own, corrected_window(own), columns);
    constants.corrections.resize(corrections.size());
    for (std::int64_t row = 0; row < std::ssize(corrections); row += columns)
      std::copy_n(&corrections[row], own.filters(), &constants.corrections[row + first]);
  }
  return constants;
}

std::int64_t most_tables(Branches branches) {
  std::int64_t most = 0;
  for (const plan::Stage& branch : branches) most = std::max(most, count_tables(branch.epilogue));
  return most;
}

std::int64_t table_bytes_per_filter(Branches branches) {
  return 4 * std::max<std::int64_t>(1, most_tables(branches));
}

std::int64_t operand_bytes_per_element(Branches branches) {
  std::int64_t most = 0;
  for (const plan::Stage& branch : branches) {
    std::int64_t bytes = 0;
    for (const plan::View& operand : branch.operands) bytes += size_of(operand.type);
    most = std::max(most, bytes);
  }
  return most;
}

}  // namespace qfuse::cuda
