#include <algorithm>
#include <iterator>
#include <span>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/families/excitation/parameters.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"

namespace qfuse::cuda {
namespace {

/// What follows from a partition.
struct Shares {
  Partition partition;
  ParameterLayout parameters;
  Columns outputs;
  std::int64_t cluster;
  bool staged = false;
  std::int64_t shared_bytes = 0;  ///< At least the size of struct Shared.

  Shares(const plan::Layer& layer, const Target& target, const Partition& parts)
      : partition(parts),
        parameters(parts, ExcitationStages(layer)),
        outputs(parts.columns(layer.operands(), layer.outputs())),
        cluster(ExcitationStages(layer).pool ? parts.blocks() : parts.channel_parts) {
    const ExcitationStages block(layer);
    const std::int64_t slice = parts.slice();
    const std::int64_t working =
        slice * (size_of(block.reduce.operand_type) + size_of(DType::f32)) +
        round_up(block.reduce.filters() * size_of(block.expand.operand_type), 16) +
        totals_bytes(parameters.reduce.quads, parts.channel_parts) + totals_bytes(slice / 4, 1) +
        (block.pool ? parts.averages_bytes(layer.input()) : 16);
    staged = working + parameters.bytes() <= target.shared_bytes_per_block(1);
    shared_bytes = working + (staged ? parameters.bytes() : 16);
  }
};

double estimate(const plan::Layer& layer, const Target& target, const Shares& shares) {
  constexpr double kStageCycles = 300;
  constexpr double kSharedBytesPerCycle = 100;
  constexpr double kBytesPerThreadAndTrip = 64;
  const Partition& partition = shares.partition;
  const auto parameters = static_cast<double>(shares.parameters.bytes());

  // Staged parameters may arrive while the kernel before still runs.
  constexpr double kExposedShareOfStaged = 0.5;
  double bytes = shares.outputs.bytes + (shares.staged ? kExposedShareOfStaged : 1) * parameters;
  double latency = 2 * kStageCycles + parameters / kSharedBytesPerCycle +
                   (shares.cluster > 1 ? kExchangeCycles : 0) +
                   static_cast<double>(shares.outputs.round_trips) * kRoundTripCycles;
  if (!shares.staged)
    latency += parameters / kBytesPerThreadAndTrip / static_cast<double>(partition.threads) *
               kRoundTripCycles;
  if (ExcitationStages(layer).pool) {
    const Columns summed = partition.columns({layer.input()}, {});
    bytes += summed.bytes;
    latency += kStageCycles + static_cast<double>(summed.round_trips - 1) * kRoundTripCycles;
  }
  return partition.microseconds(layer, target, latency, bytes, shares.shared_bytes);
}

class ExcitationTactic final : public Tactic {
 public:
  ExcitationTactic(const plan::Layer& layer, const Target& target, const Shares& shares)
      : Tactic(kExcitation.name, shares.partition.name() + (shares.staged ? "" : " streamed"),
               estimate(layer, target, shares)),
        shares_(shares) {}

  std::string source(const plan::Layer& layer) const override {
    const ExcitationStages block(layer);
    return shares_.partition.source(layer, block.pool)
        .flag("kMultiplies", block.multiply != nullptr)
        .integer("kHidden", block.reduce.filters())
        .integer("kReduceTeam", shares_.parameters.reduce.team)
        .integer("kExpandTeam", shares_.parameters.expand.team)
        .integer("kRun", shares_.outputs.run)
        .integer("kLanes", shares_.outputs.lanes)
        .integer("kBatch", shares_.outputs.batch)
        .flag("kStaged", shares_.staged)
        .integer("kParameterBytes", shares_.parameters.bytes())
        .integer("kSharedBytes", shares_.shared_bytes)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    const Partition& partition = shares_.partition;
    Constants constants = pack_parameters(partition, ExcitationStages(layer));
    if (const plan::Stage* multiply = ExcitationStages(layer).multiply)
      constants.tables = padded_tables(*multiply, partition.channel_parts * partition.slice());
    return constants;
  }

  Grid grid(const plan::Layer&, std::int64_t samples) const override {
    return {.blocks = samples * shares_.partition.blocks(),
            .threads = shares_.partition.threads,
            .shared_bytes = shares_.shared_bytes,
            .cluster = shares_.cluster};
  }

 private:
  Shares shares_;
};

bool takes(const plan::Layer& layer, const Target&) {
  std::span<const plan::Stage> products = layer.stages;
  if (layer.head().as<plan::Pooling>()) products = products.subspan(1);
  if (!products.empty() && products.back().as<plan::Pointwise>())
    products = products.first(products.size() - 1);
  const auto multiplies_a_vector = [](const plan::Stage& stage) {
    return stage.as<plan::Convolution>() && plan::volume(stage.input.extent.spatial) == 1;
  };
  return layer.stages.size() > 2 && products.size() == 2 &&
         std::ranges::all_of(products, multiplies_a_vector);
}

Verdict applies(const plan::Layer& layer, const Target&) {
  for (const plan::Convolution* conv :
       {&ExcitationStages(layer).reduce, &ExcitationStages(layer).expand})
    if (conv->weights.type() == DType::u8 || !conv->weight_zero_points.empty())
      return Verdict::no("needs weights that fit int8 once their zero points are subtracted")
          .unless("quantize the weights symmetrically, to int8 with zero point 0");
  return Verdict::yes();
}

/// The ways to cut up a sample, without a block size.
std::vector<Partition> cuts(const plan::Layer& layer, const Target& target) {
  const std::int64_t channels = layer.input().extent.channels;
  const bool pools = ExcitationStages(layer).pool != nullptr;
  const std::int64_t pixels =
      plan::volume((pools ? layer.input() : layer.first_output()).extent.spatial);
  std::vector<std::int64_t> bands = cluster_sizes(target);
  // Bands that share no average need no cluster, so there may be any number of them.
  if (!pools)
    while (bands.back() * layer.input().extent.batch < 4 * target.multiprocessors)
      bands.push_back(2 * bands.back());

  std::vector<Partition> found;
  for (const std::int64_t slices : cluster_sizes(target))
    for (const std::int64_t band_count : bands) {
      const Partition cut{.channels = channels, .channel_parts = slices, .pixel_parts = band_count};
      // Narrower slices would leave a part of each 32-byte sector to another block.
      const bool is_narrow = slices > 1 && channels < 32 * slices;
      if (!is_narrow && band_count <= pixels && !(pools && slices > 1 && band_count > 1))
        found.push_back(cut);
    }
  return found;
}

Tactics tactics(const plan::Layer& layer, const Target& target) {
  // The form with both neighbours is the likely winner, and gets most of the tuner's time.
  const bool is_whole = ExcitationStages(layer).pool && !layer.operands().empty();
  Tactics found;
  for (Partition partition : cuts(layer, target)) {
    Tactics sizes;
    for (const std::int64_t threads : {256, 512, 1024}) {
      partition.threads = threads;
      const Shares shares(layer, target, partition);
      if (shares.shared_bytes <= target.shared_bytes_per_block(1))
        sizes.push_back(std::make_shared<ExcitationTactic>(layer, target, shares));
    }
    std::ranges::copy(most_promising(sizes, is_whole ? 2 : 1), std::back_inserter(found));
  }
  return most_promising(found, is_whole ? 8 : 4);
}

}  // namespace

const Family kExcitation{"excitation", takes, applies, tactics};

}  // namespace qfuse::cuda
