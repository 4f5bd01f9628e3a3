#include <algorithm>
#include <bit>
#include <span>

#include "cuda/device/common/run_per_thread.h"
#include "cuda/families/families.h"

namespace qfuse::cuda {
namespace {

const plan::Resampling& resampling_of(const plan::Layer& layer) {
  return std::get<plan::Resampling>(layer.head().operation);
}

class ResamplingTactic final : public RunPerThreadTactic {
 public:
  ResamplingTactic(const plan::Layer& layer, const Target& target, std::int64_t run)
      : RunPerThreadTactic(kResampling.name, layer, target, run, 1,
                           resampling_of(layer).choices()) {}

  std::string source(const plan::Layer& layer) const override {
    const auto& axes = resampling_of(layer).axes;
    const auto taps = [&](int axis) { return axes[axis].table.empty() ? 0 : axes[axis].taps; };
    return common_source(layer)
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
  return found;
}

}  // namespace

const Family kResampling{"resampling", takes_only<plan::Resampling>, applies, tactics};

}  // namespace qfuse::cuda
