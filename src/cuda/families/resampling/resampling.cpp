#include <algorithm>
#include <bit>
#include <numeric>
#include <span>

#include "cuda/device/common/run_per_thread.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

const plan::Resampling& resampling_of(const plan::Layer& layer) {
  return std::get<plan::Resampling>(layer.head().operation);
}

/// Whether each four channels of the output are neighbours in the input, as in a row of a patch.
bool reads_adjacent_fours(const plan::Resampling& operation) {
  const std::vector<plan::Resampling::Tap>& table = operation.axes[0].table;
  if (table.empty() || table.size() % 4 != 0 || operation.interpolates()) return false;
  for (std::size_t channel = 0; channel < table.size(); ++channel) {
    const auto place = static_cast<std::int64_t>(channel % 4);
    if (table[channel].weight == 0 ||
        table[channel].offset != table[channel - place].offset + place)
      return false;
  }
  return true;
}

/// In bytes, of the first of such four.
std::int64_t alignment_of_fours(const plan::Layer& layer) {
  const plan::View& input = layer.input();
  const auto& axes = resampling_of(layer).axes;
  std::int64_t elements = std::gcd(std::gcd(input.offset, input.stride.batch), std::int64_t{4});
  for (std::size_t channel = 0; channel < axes[0].table.size(); channel += 4)
    elements = std::gcd(elements, axes[0].table[channel].offset);
  for (std::size_t axis = 0; axis < 3; ++axis) {
    const std::vector<plan::Resampling::Tap>& table = axes[axis + 1].table;
    if (table.empty() && layer.first_output().extent.spatial[axis] > 1)
      elements = std::gcd(elements, input.stride.spatial[axis]);
    for (const plan::Resampling::Tap& tap : table) elements = std::gcd(elements, tap.offset);
  }
  return std::gcd(elements * size_of(input.type), std::int64_t{16});
}

class ResamplingTactic final : public RunPerThreadTactic {
 public:
  ResamplingTactic(const plan::Layer& layer, const Target& target, std::int64_t run)
      : RunPerThreadTactic(kResampling.name, layer, target, run, 1,
                           resampling_of(layer).choices()) {}

  std::string source(const plan::Layer& layer) const override {
    const auto& axes = resampling_of(layer).axes;
    const auto taps = [&](int axis) { return axes[axis].table.empty() ? 0 : axes[axis].taps; };
    const bool reads_fours = reads_adjacent_fours(resampling_of(layer));
    return common_source(layer)
        .flag("kReadsFours", reads_fours)
        .factor("kAlignmentOfFours", reads_fours ? alignment_of_fours(layer) : 1)
        .integer("kChannelTaps", taps(0))
        .spatial("kTaps", {taps(1), taps(2), taps(3)})
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    const plan::Resampling& operation = resampling_of(layer);
    std::vector<plan::Resampling::Tap> taps;
    for (const plan::Resampling::Axis& axis : operation.axes)
      taps.insert(taps.end(), axis.table.begin(), axis.table.end());
    const std::span<const std::byte> bytes = std::as_bytes(std::span(taps));

    Constants constants = RunPerThreadTactic::pack(layer);
    constants.weights = Tensor(DType::u8, {std::ssize(bytes)});
    std::ranges::copy(bytes, constants.weights.bytes().begin());
    constants.corrections = {operation.zero_point, std::bit_cast<std::int32_t>(operation.fill)};
    if (plan::is_long_integer(layer.input().type))
      constants.corrections = {static_cast<std::int32_t>(operation.integer_fill),
                               static_cast<std::int32_t>(operation.integer_fill >> 32)};
    return constants;
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer&, const Target&) const override {
    return std::make_shared<ResamplingTactic>(*this);
  }
};

Verdict applies(const plan::Layer&, const Target&) { return Verdict::yes(); }

Tactics tactics(const plan::Layer& layer, const Target& target) {
  Tactics found;
  for (std::int64_t run = widest_run(layer); run >= 4; run /= 4)
    found.push_back(std::make_shared<ResamplingTactic>(layer, target, run));
  // A thread's work for each tap does not grow with its run.
  constexpr std::int64_t kManyChoices = 4;
  if (const std::int64_t run = 2 * widest_run(layer);
      resampling_of(layer).choices() >= kManyChoices &&
      layer.first_output().extent.channels % run == 0)
    found.push_back(std::make_shared<ResamplingTactic>(layer, target, run));
  return found;
}

}  // namespace

const Family kResampling{"resampling", takes_only<plan::Resampling>, applies, tactics};

}  // namespace qfuse::cuda
