#include <algorithm>
#include <iterator>
#include <utility>

#include "core/math.h"
#include "cuda/families/families.h"
#include "cuda/families/global_pool/partition.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

constexpr std::size_t kMostTactics = 4;

double estimate(const plan::Layer& layer, const Target& target, const Partition& partition) {
  constexpr double kFinishingCycles = 400;
  const Columns columns = partition.columns({layer.input()}, {});
  const double latency = static_cast<double>(columns.round_trips) * kRoundTripCycles +
                         kFinishingCycles + (partition.pixel_parts > 1 ? kExchangeCycles : 0);
  return partition.microseconds(layer, target, latency, columns.bytes,
                                partition.averages_bytes(layer.input()));
}

class GlobalPoolTactic final : public Tactic {
 public:
  GlobalPoolTactic(const plan::Layer& layer, const Target& target, const Partition& partition)
      : Tactic(kGlobalPool.name, partition.name(), estimate(layer, target, partition)),
        partition_(partition) {}

  std::string source(const plan::Layer& layer) const override {
    return partition_.source(layer, &std::get<plan::Pooling>(layer.head().operation))
        .integer("kSharedBytes", partition_.averages_bytes(layer.input()))
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    return {.tables = padded_tables(layer.head(), round_up(partition_.channels, 4))};
  }

  Grid grid(const plan::Layer& layer, std::int64_t samples) const override {
    return {.blocks = samples * partition_.blocks(),
            .threads = partition_.threads,
            .shared_bytes = partition_.averages_bytes(layer.input()),
            .cluster = partition_.pixel_parts};
  }

 private:
  Partition partition_;
};

Verdict applies(const plan::Layer& layer, const Target&) {
  if (!plan::is_global_average(std::get<plan::Pooling>(layer.head().operation)))
    return Verdict::no("needs an average of the whole input");
  return Verdict::yes();
}

/// The best block size for each way to cut up a sample.
Tactics tactics(const plan::Layer& layer, const Target& target) {
  const std::int64_t channels = layer.input().extent.channels;
  Tactics found;
  std::int64_t earlier_parts = 0;
  for (const std::int64_t slice_bytes : {64, 128, 256, 512}) {
    const std::int64_t parts = ceil_div(channels * size_of(layer.input().type), slice_bytes);
    if (std::exchange(earlier_parts, parts) == parts) continue;
    for (const std::int64_t bands : cluster_sizes(target)) {
      Tactics sizes;
      for (const std::int64_t threads : {128, 256, 512, 1024}) {
        const Partition partition{channels, threads, parts, bands};
        if (partition.averages_bytes(layer.input()) <= target.shared_bytes_per_block(1))
          sizes.push_back(std::make_shared<GlobalPoolTactic>(layer, target, partition));
      }
      std::ranges::copy(most_promising(sizes, 1), std::back_inserter(found));
    }
  }
  return most_promising(found, kMostTactics);
}

}  // namespace

const Family kGlobalPool{"global_pool", takes_only<plan::Pooling>, applies, tactics};

}  // namespace qfuse::cuda
