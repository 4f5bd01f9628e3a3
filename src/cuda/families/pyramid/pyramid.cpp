#include <algorithm>

#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/families/families.h"
#include "cuda/jit/source.h"

namespace qfuse::cuda {
namespace {

/// A block holds two planes in static shared memory.
constexpr std::int64_t kMostPlaneBytes = 24 * std::int64_t{1024};
constexpr std::int64_t kLongestReach = 32;  // The kernel unrolls the taps.

/// How far each pool's window reaches into the layer's input. The pools keep the size, so that is
/// the padding of all those on the way.
std::vector<plan::Spatial> reaches_of(const plan::Layer& layer) {
  std::vector<plan::Spatial> reaches;
  for (const plan::Stage& stage : layer.stages) {
    const plan::Stage* source = layer.source_of(stage);
    const plan::Spatial before = source ? reaches[source - layer.stages.data()] : plan::Spatial{};
    const plan::Spatial& own = stage.as<plan::Pooling>()->window.pad_before;
    reaches.push_back({0, before[1] + own[1], before[2] + own[2]});
  }
  return reaches;
}

std::int64_t plane_pixels(const plan::Layer& layer) {
  return layer.input().extent.spatial[1] * layer.input().extent.spatial[2];
}

std::int64_t most_plane_pixels(const plan::Layer& layer) {
  return kMostPlaneBytes / (4 * size_of(layer.input().type));
}

std::int64_t count_blocks(const plan::Layer& layer, std::int64_t samples, std::int64_t run) {
  const plan::Axes& extent = layer.input().extent;
  return samples * extent.spatial[0] * ceil_div(extent.channels, run);
}

double estimate(const plan::Layer& layer, const Target& target, std::int64_t run) {
  const plan::Spatial reach = reaches_of(layer).back();
  const std::int64_t levels = std::ssize(layer.outputs());
  const std::int64_t words = run * size_of(layer.input().type) / 4;
  constexpr std::int64_t kWordMaximumInstructions = 6;
  constexpr std::int64_t kTapInstructions = 3;
  constexpr std::int64_t kInstructionsPerCycle = 64;
  constexpr std::int64_t kFirstLoadCycles = 600;
  // Each pixel's store takes a cycle of its own.
  const std::int64_t per_block =
      plane_pixels(layer) *
      (2 * (reach[1] + reach[2]) * (kWordMaximumInstructions * words + kTapInstructions) /
           kInstructionsPerCycle +
       levels + 1);
  const std::int64_t rounds =
      ceil_div(count_blocks(layer, layer.input().extent.batch, run), target.multiprocessors);
  return cost::microseconds(layer, static_cast<double>(kFirstLoadCycles + rounds * per_block));
}

class PyramidTactic final : public Tactic {
 public:
  /// Its blocks have room for planes of `most_pixels`.
  PyramidTactic(const plan::Layer& layer, const Target& target, std::int64_t run,
                std::int64_t most_pixels)
      : Tactic(kPyramid.name, formatted("run={}", run), estimate(layer, target, run)),
        run_(run),
        most_pixels_(most_pixels),
        threads_(std::min<std::int64_t>(round_up(most_pixels, 32), 512)) {}

  std::string source(const plan::Layer& layer) const override {
    std::string growths;
    plan::Spatial before{};
    for (const plan::Spatial& reach : reaches_of(layer)) {
      growths += formatted("{{0, {}, {}}}, ", reach[1] - before[1], reach[2] - before[2]);
      before = reach;
    }
    return KernelSource(layer)
        .integer("kThreads", threads_)
        .integer("kRun", run_)
        .integer("kMostPixels", most_pixels_)
        .function(formatted("constexpr Spatial kGrowths[] = {{{}}};\n", growths))
        .include(family());
  }

  Constants pack(const plan::Layer&) const override { return {}; }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    return {.blocks = count_blocks(layer, samples, run_), .threads = threads_};
  }

  /// The shortest runs leave room for the largest planes.
  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<PyramidTactic>(layer, target, 4, most_plane_pixels(layer));
  }

 private:
  std::int64_t run_;
  std::int64_t most_pixels_;
  std::int64_t threads_;
};

bool takes(const plan::Layer& layer, const Target&) {
  const auto is_pool = [](const plan::Stage& stage) {
    return stage.as<plan::Pooling>() != nullptr;
  };
  return layer.stages.size() > 1 && std::ranges::all_of(layer.stages, is_pool);
}

Verdict applies(const plan::Layer& layer, const Target&) {
  const std::int64_t most = most_plane_pixels(layer);
  if (plane_pixels(layer) > most)
    return Verdict::no("needs planes of at most {} pixels; got {}", most, plane_pixels(layer));
  if (std::ranges::max(reaches_of(layer).back()) > kLongestReach)
    return Verdict::no("needs windows that reach at most {} pixels", kLongestReach);
  return Verdict::yes();
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const std::int64_t element = size_of(layer.input().type);
  Tactics found;
  for (std::int64_t run = 4; run * element <= 16; run *= 2)
    if (plane_pixels(layer) * run * element <= kMostPlaneBytes)
      found.push_back(std::make_shared<PyramidTactic>(layer, target, run, plane_pixels(layer)));
  return found;
}

}  // namespace

const Family kPyramid{"pyramid", takes, applies, tactics};

}  // namespace qfuse::cuda
