#include "plan/lower/phases.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "core/error.h"
#include "core/limits.h"
#include "core/math.h"
#include "plan/ir/taps.h"

namespace qfuse::plan {
namespace {

/// Sets one axis of `window` for the phase that starts at `first`, and says which taps it has.
/// Gives none if they are too many.
TapSources fit_phase(const Window& transposed, std::size_t axis, std::int64_t first,
                     std::int64_t most_taps, Window& window) {
  const std::int64_t stride = transposed.stride[axis];
  const std::int64_t inputs = transposed.output[axis];
  const std::int64_t outputs = ceil_div(transposed.input[axis] - first, stride);
  const std::int64_t dilation =
      transposed.dilation[axis] / std::gcd(transposed.dilation[axis], stride);

  // With the tap at a shift, the phase's output i reads input i + shift.
  std::map<std::int64_t, std::int64_t> tap_at_shift;
  for (std::int64_t tap = 0; tap < transposed.kernel[axis]; ++tap) {
    const std::int64_t distance =
        first + transposed.pad_before[axis] - tap * transposed.dilation[axis];
    const std::int64_t shift = distance / stride;
    if (distance % stride == 0 && shift > -outputs && shift < inputs) tap_at_shift[shift] = tap;
  }

  // No padding may be negative, so zero taps stretch the window to the ends of the input.
  std::int64_t lowest = tap_at_shift.empty() ? 0 : tap_at_shift.begin()->first;
  std::int64_t highest = tap_at_shift.empty() ? 0 : tap_at_shift.rbegin()->first;
  lowest -= round_up(std::max<std::int64_t>(lowest, 0), dilation);
  highest += round_up(std::max<std::int64_t>(inputs - outputs - highest, 0), dilation);
  if ((highest - lowest) / dilation >= most_taps) return {};

  TapSources sources;
  for (std::int64_t shift = lowest; shift <= highest; shift += dilation) {
    const auto found = tap_at_shift.find(shift);
    sources.push_back(found == tap_at_shift.end() ? std::nullopt : std::optional(found->second));
  }
  window.input[axis] = inputs;
  window.output[axis] = outputs;
  window.kernel[axis] = std::ssize(sources);
  window.dilation[axis] = sources.size() > 1 ? dilation : 1;
  window.pad_before[axis] = -lowest;
  window.pad_after[axis] = outputs + highest - inputs;
  return sources;
}

Stage phase_from(Stage stage, const Spatial& first, const Spatial& step) {
  auto& conv = std::get<Convolution>(stage.operation);
  Window window;
  std::array<TapSources, 3> sources;
  const std::int64_t most_weights = std::max(limits::kTableEntries, conv.weights.size());
  std::int64_t most_taps = most_weights / (conv.filters() * conv.channels_per_group());
  for (std::size_t axis = 0; axis < sources.size(); ++axis) {
    sources[axis] = fit_phase(conv.window, axis, first[axis], most_taps, window);
    if (sources[axis].empty())
      fail("the ConvTranspose in '{}' crops so much that it needs more than {} weights", stage.name,
           most_weights);
    most_taps /= window.kernel[axis];
  }
  conv = with_taps(conv, window, sources);
  if (volume(step) == 1) return stage;
  for (View& operand : stage.operands) operand = operand.in_phase(first, step);
  for (View& output : stage.outputs) output = output.in_phase(first, step);
  return stage;
}

}  // namespace

std::vector<Stage> phases_of(const Stage& transposed) {
  const Window& window = std::get<Convolution>(transposed.operation).window;
  Spatial step{};
  for (std::size_t axis = 0; axis < step.size(); ++axis)
    step[axis] = std::min(window.stride[axis], window.input[axis]);

  // Each phase is a layer, so this bounds the plan's size. It is far above any real model.
  constexpr std::int64_t kMostPhases = 1 << 14;
  if (volume(step) > kMostPhases)
    fail("the strides of the ConvTranspose in '{}' multiply to {}; expected at most {}",
         transposed.name, volume(step), kMostPhases);

  std::vector<Stage> phases;
  for (std::int64_t z = 0; z < step[0]; ++z)
    for (std::int64_t y = 0; y < step[1]; ++y)
      for (std::int64_t x = 0; x < step[2]; ++x)
        phases.push_back(phase_from(transposed, {z, y, x}, step));
  return phases;
}

}  // namespace qfuse::plan
