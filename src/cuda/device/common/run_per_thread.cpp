#include "cuda/device/common/run_per_thread.h"

#include <algorithm>
#include <bit>

#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kThreadsOfRuns = 128;

bool pixels_first(const plan::Layer& layer) {
  return layer.input().stride.channels > 1 || layer.first_output().stride.channels > 1;
}

std::int64_t count_threads(const plan::Layer& layer, std::int64_t samples, std::int64_t run,
                           std::int64_t lanes) {
  const plan::Axes& extent = layer.first_output().extent;
  return round_up(samples * plan::volume(extent.spatial), pixels_first(layer) ? 32 : 1) *
         ceil_div(extent.channels, run) * lanes;
}

double estimate(const plan::Layer& layer, const Target& target, std::int64_t run,
                std::int64_t lanes, std::int64_t operations) {
  constexpr std::int64_t kOperationInstructions = 4;
  constexpr std::int64_t kElementInstructions = 8;
  constexpr std::int64_t kShuffleInstructions = 2;
  const std::int64_t threads = count_threads(layer, layer.input().extent.batch, run, lanes);
  const std::int64_t per_thread =
      run * (kOperationInstructions * ceil_div(operations, lanes) + kElementInstructions +
             kShuffleInstructions * std::bit_width<std::uint64_t>(lanes));
  const std::int64_t cycles =
      per_thread * std::max(cost::kLoneWarpCyclesPerInstruction,
                            ceil_div(threads, cost::kLanes * target.multiprocessors));
  return cost::microseconds(layer, static_cast<double>(cycles));
}

}  // namespace

RunPerThreadTactic::RunPerThreadTactic(std::string_view family, const plan::Layer& layer,
                                       const Target& target, std::int64_t run, std::int64_t lanes,
                                       std::int64_t operations, std::int64_t batch)
    : Tactic(family,
             formatted("run={}{}{}", run, lanes > 1 ? formatted(" lanes={}", lanes) : "",
                       batch > 1 ? formatted(" batch={}", batch) : ""),
             estimate(layer, target, run, lanes, operations)),
      run_(run),
      lanes_(lanes),
      batch_(batch) {}

Constants RunPerThreadTactic::pack(const plan::Layer& layer) const {
  return {.tables = padded_tables(layer.head(), run_)};
}

Grid RunPerThreadTactic::grid(const plan::Layer& layer, std::int64_t samples) const {
  return {.blocks = ceil_div(count_threads(layer, samples, run_, lanes_), kThreadsOfRuns * batch_),
          .threads = kThreadsOfRuns};
}

KernelSource RunPerThreadTactic::common_source(const plan::Layer& layer) const {
  return KernelSource(layer)
      .integer("kThreads", kThreadsOfRuns)
      .integer("kRun", run_)
      .flag("kPixelsFirst", pixels_first(layer));
}

std::int64_t widest_run(const plan::Layer& layer) {
  std::int64_t narrowest = size_of(layer.input().type);
  for (const plan::View& output : layer.outputs())
    narrowest = std::min(narrowest, size_of(output.type));
  const auto all =
      static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(layer.first_output().extent.channels));
  return std::max<std::int64_t>(std::min(all, 16 / narrowest), 4);
}

}  // namespace qfuse::cuda
