#include <algorithm>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/device/common/run_per_thread.h"
#include "cuda/device/convolution_stages.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kRun = 4;

std::int64_t reduction_length(const plan::Convolution& conv) {
  return conv.weights.size() / conv.filters();
}

/// Every branch gets a row of the grid, as long as the widest needs.
plan::Layer as_wide_as_widest(const plan::Layer& layer) {
  plan::Stage widest{
      .input = layer.input(), .operands = layer.operands(), .outputs = layer.outputs()};
  std::int64_t& channels = widest.outputs.front().extent.channels;
  for (const plan::View& output : layer.outputs())
    channels = std::max(channels, output.extent.channels);
  return widest;
}

void append_transposed(const plan::Convolution& conv, std::vector<float>& all) {
  const std::int64_t length = reduction_length(conv);
  const std::int64_t padded_filters = round_up(conv.filters(), kRun);
  const std::vector<float> weights = to_floats(conv.weights);
  const std::int64_t start = std::ssize(all);
  all.resize(start + length * padded_filters);
  for (std::int64_t filter = 0; filter < conv.filters(); ++filter) {
    const auto zero =
        static_cast<float>(conv.weight_zero_points.empty() ? 0 : conv.weight_zero_points[filter]);
    for (std::int64_t i = 0; i < length; ++i)
      all[start + i * padded_filters + filter] = weights[filter * length + i] - zero;
  }
}

class GeneralTactic final : public RunPerThreadTactic {
 public:
  GeneralTactic(const plan::Layer& layer, const Target& target)
      : RunPerThreadTactic(kGeneral.name, as_wide_as_widest(layer), target, kRun, 1,
                           reduction_length(geometry_of(layer)) * std::ssize(branches_of(layer))) {}

  std::string source(const plan::Layer& layer) const override {
    const plan::Convolution& conv = geometry_of(layer);
    std::vector<std::int64_t> first_weights{0};
    std::vector<std::int64_t> first_entries{0};
    for (const plan::Stage& branch : branches_of(layer)) {
      const std::int64_t filters = round_up(geometry_of(branch).filters(), kRun);
      first_weights.push_back(first_weights.back() + filters * reduction_length(conv));
      first_entries.push_back(first_entries.back() + filters * count_tables(branch.epilogue));
    }
    return common_source(layer)
        .integer("kFirstStage", index_of(branches_of(layer).front(), layer))
        .integer("kBranchCount", std::ssize(branches_of(layer)))
        .window("kWindow", conv.window)
        .integer("kGroups", conv.groups)
        .integer("kInputZeroPoint", conv.input_zero_point)
        .flag("kChannelZeroPoints", !conv.channel_zero_points.empty())
        .integers("kFirstWeights", first_weights)
        .integers("kFirstEntries", first_entries)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    Constants constants;
    std::vector<float> weights;
    for (const plan::Stage& branch : branches_of(layer)) {
      const std::vector<float> tables = padded_tables(branch, kRun);
      constants.tables.insert(constants.tables.end(), tables.begin(), tables.end());
      append_transposed(geometry_of(branch), weights);
    }
    const std::vector<std::int32_t>& zero_points = geometry_of(layer).channel_zero_points;
    weights.insert(weights.end(), zero_points.begin(), zero_points.end());
    const bool codes = is_integer_code(geometry_of(layer).operand_type);
    constants.weights =
        from_floats(codes ? DType::i32 : DType::f32, {std::ssize(weights)}, weights);
    return constants;
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    Grid rows = RunPerThreadTactic::grid(as_wide_as_widest(layer), samples);
    rows.filter_tiles = std::ssize(branches_of(layer));
    return rows;
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer&, const Target&) const override {
    return std::make_shared<GeneralTactic>(*this);
  }
};

bool takes(const plan::Layer& layer, const Target&) {
  const std::optional<ConvolutionStages> stages = as_convolution(layer);
  return stages && !stages->gathers_moments && !stages->gathers_sums;
}

Verdict applies(const plan::Layer& layer, const Target&) {
  if (converts_or_pools(layer)) return Verdict::no("fuses no input conversion or max-pool");
  return Verdict::yes();
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  return {std::make_shared<GeneralTactic>(layer, target)};
}

}  // namespace

const Family kGeneral{"general", takes, applies, tactics};

}  // namespace qfuse::cuda
