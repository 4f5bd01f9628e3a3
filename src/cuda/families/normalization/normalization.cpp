#include <algorithm>
#include <bit>

#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"
#include "cuda/jit/source.h"

namespace qfuse::cuda {
namespace {

/// Their statistics fit a block's shared memory, and a run of them has a thread of its own.
constexpr std::int64_t kMostChannels = 2048;

struct Block {
  std::int64_t threads;
  std::int64_t run;
  std::int64_t batch;  ///< Runs that a thread loads at once.

  /// What a block takes of a sample at once is a chunk.
  std::int64_t chunks(const plan::View& tensor) const {
    return ceil_div(plan::volume(tensor.extent.spatial),
                    batch * (threads / ceil_div(tensor.extent.channels, run)));
  }

  /// Each repeats the merge, so a multiprocessor gets one, unless samples fit them badly.
  std::int64_t for_each_sample(const plan::View& tensor, std::int64_t samples,
                               std::int64_t multiprocessors) const {
    constexpr std::int64_t kFewestForOneWave = 8;
    const std::int64_t one_wave = multiprocessors / samples;
    return std::min(chunks(tensor), one_wave >= kFewestForOneWave
                                        ? one_wave
                                        : std::max<std::int64_t>(4 * multiprocessors / samples, 1));
  }
};

double estimate(const plan::Layer& layer, const Target& target, Block block) {
  constexpr double kMergeCycles = 400;
  const plan::Stage& apply = layer.stages.back();
  const std::int64_t samples = apply.input.extent.batch;
  const std::int64_t blocks = block.for_each_sample(apply.input, samples, target.multiprocessors);
  const double merge =
      kMergeCycles + 2 * cost::bytes_of(layer.input()) / real(samples) / cost::kCopiedBytesPerCycle;
  const double chunk =
      std::max(cost::kLoadCycles, real(block.threads * block.batch * block.run) *
                                      cost::instructions(apply.epilogue) / cost::kLanes);
  return cost::microseconds(
      layer, real(ceil_div(samples * blocks, target.multiprocessors)) *
                 (merge + real(ceil_div(block.chunks(apply.input), blocks)) * chunk));
}

class NormalizationTactic final : public Tactic {
 public:
  NormalizationTactic(const plan::Layer& layer, const Target& target, Block block)
      : Tactic(kNormalization.name,
               formatted("threads={} run={} batch={}", block.threads, block.run, block.batch),
               estimate(layer, target, block)),
        block_(block),
        multiprocessors_(target.multiprocessors) {}

  bool can_run_backwards(const plan::Layer&) const override { return true; }

  std::string source(const plan::Layer& layer) const override {
    const plan::Stage& merge = layer.head();
    const std::vector<plan::View>& operands = layer.stages.back().operands;
    const auto index_of = [&](const plan::View& statistic) {
      return std::ranges::find(operands, statistic.buffer, &plan::View::buffer) - operands.begin();
    };
    // Each group gets as many lanes as the block has for it, and as have a part to read.
    const plan::Axes& parts = merge.input.extent;
    const auto lanes = static_cast<std::int64_t>(std::bit_floor<std::uint64_t>(
        std::clamp<std::int64_t>(block_.threads / parts.channels, 1, parts.spatial[2])));
    return KernelSource(layer)
        .integer("kThreads", block_.threads)
        .integer("kRun", block_.run)
        .integer("kBatch", block_.batch)
        .integer("kTeam", std::min<std::int64_t>(lanes, 32))
        .integer("kSlices", ceil_div(lanes, 32))
        .integer("kMeanOperand", index_of(merge.outputs.front()))
        .integer("kGainOperand", index_of(merge.outputs.back()))
        .real("kEpsilon", merge.as<plan::Reduction>()->epsilon)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    return {.tables = padded_tables(layer.stages.back(), block_.run)};
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    const plan::View& tensor = layer.stages.back().input;
    return {.blocks = samples * block_.for_each_sample(tensor, samples, multiprocessors_),
            .threads = block_.threads};
  }

 private:
  Block block_;
  std::int64_t multiprocessors_;
};

bool takes(const plan::Layer& layer, const Target&) {
  const auto* merge = layer.head().as<plan::Reduction>();
  return layer.stages.size() == 2 && merge && merge->kind == plan::Reduction::Kind::mean_and_gain &&
         layer.stages.back().as<plan::Pointwise>();
}

Verdict applies(const plan::Layer& layer, const Target&) {
  const plan::View& tensor = layer.stages.back().input;
  if (tensor.stride.channels != 1) return Verdict::no("needs a channels-last tensor");
  if (tensor.extent.channels > kMostChannels)
    return Verdict::no("needs at most {} channels; got {}", kMostChannels, tensor.extent.channels);
  return Verdict::yes();
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const plan::View& tensor = layer.stages.back().input;
  const std::int64_t run = tensor.type == DType::f32 || tensor.extent.channels <= 4 ? 4 : 8;
  Tactics found;
  for (const Block block : {Block{1024, run, 2}, {1024, run, 4}, {512, run, 1}, {512, run, 8}})
    found.push_back(std::make_shared<NormalizationTactic>(layer, target, block));
  return found;
}

}  // namespace

const Family kNormalization{"normalization", takes, applies, tactics};

}  // namespace qfuse::cuda
