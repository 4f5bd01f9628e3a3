#include <algorithm>
#include <bit>

#include "core/elements.h"
#include "core/math.h"
#include "cuda/device/cost.h"
#include "cuda/families/families.h"
#include "cuda/jit/epilogue_code.h"
#include "cuda/jit/source.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kFewestThreads = 128;
constexpr std::int64_t kMostThreads = 1024;

/// A layer's rows, as the kernel numbers them.
struct Rows {
  Rows(const plan::Layer& layer, std::int64_t run) : run(run) {
    const auto& reduction = std::get<plan::Reduction>(layer.head().operation);
    const plan::View& input = layer.input();
    along_channels = reduction.axes[plan::kChannelAxis];
    const std::int64_t runs = ceil_div(input.extent.channels, run);
    team_inside = along_channels;
    for (std::size_t axis = 0; axis < 3; ++axis) {
      const bool in_row = reduction.axes[axis + 2];
      (in_row ? pixels : places)[axis] = input.extent.spatial[axis];
      if (input.extent.spatial[axis] > 1 && (input.stride.channels != 1 || runs == 1))
        team_inside = in_row;
    }
    items = plan::volume(pixels) * (along_channels ? runs : 1);
    teams = plan::volume(places) * (along_channels ? 1 : runs);
  }

  std::int64_t run;
  bool along_channels;
  bool team_inside;  ///< Whether neighbours in memory belong to one row.
  plan::Spatial pixels{1, 1, 1};
  plan::Spatial places{1, 1, 1};
  std::int64_t items;  ///< The runs in a row.
  std::int64_t teams;  ///< For each sample.
};

struct Block {
  std::int64_t team;
  std::int64_t threads;
};

std::int64_t count_blocks(const Rows& rows, Block block, std::int64_t samples) {
  return ceil_div(samples * rows.teams, block.threads / block.team);
}

double estimate(const plan::Layer& layer, const Target& target, const Rows& rows, Block block) {
  const auto& reduction = std::get<plan::Reduction>(layer.head().operation);
  using enum plan::Reduction::Kind;
  const std::int64_t folds = reduction.kind == expected_index                         ? 3
                             : reduction.kind <= minimum || reduction.kind == moments ? 1
                                                                                      : 2;
  const std::int64_t passes = folds + (reduction.keeps_extents() ? 1 : 0);
  const std::int64_t steps = ceil_div(rows.items, block.team);
  const std::int64_t teams = block.threads / block.team;

  constexpr std::int64_t kSetupInstructions = 40;
  constexpr std::int64_t kStepInstructions = 12;
  constexpr std::int64_t kElementInstructions = 5;
  constexpr std::int64_t kBarrierExchanges = 8;
  constexpr std::int64_t kRowLoadCycles = 500;

  // Lanes that load from different lines take turns.
  const bool has_wide_runs = layer.input().stride.channels == 1;
  const std::int64_t lane_bytes = size_of(layer.input().type) * (has_wide_runs ? rows.run : 1);
  const std::int64_t adjacent = std::min(rows.team_inside ? block.team : teams, std::int64_t{32});
  const std::int64_t lines = 32 / adjacent * ceil_div(adjacent * lane_bytes, 128);
  const std::int64_t per_step = kStepInstructions + kElementInstructions * rows.run +
                                2 * lines * (has_wide_runs ? 1 : rows.run);

  const std::int64_t warps = (rows.team_inside ? block.team : block.threads) / 32;
  const std::int64_t exchanges = std::bit_width<std::uint64_t>(block.team - 1) +
                                 (block.team > 1 && warps > 1 ? warps + kBarrierExchanges : 0);
  const std::int64_t per_thread = kSetupInstructions + passes * steps * per_step +
                                  folds * 2 * exchanges * (rows.along_channels ? 1 : rows.run);

  const std::int64_t threads =
      ceil_div(count_blocks(rows, block, layer.input().extent.batch), target.multiprocessors) *
      block.threads;
  const std::int64_t waits = ceil_div(steps, 32 / rows.run) * ceil_div(threads, kMostThreads);
  const std::int64_t cycles =
      per_thread * std::max(cost::kLoneWarpCyclesPerInstruction, threads / cost::kLanes);
  return cost::microseconds(layer, static_cast<double>(cycles + waits * kRowLoadCycles));
}

class ReductionTactic final : public Tactic {
 public:
  ReductionTactic(const plan::Layer& layer, const Target& target, const Rows& rows, Block block)
      : Tactic(kReduction.name,
               formatted("run={} team={} threads={}", rows.run, block.team, block.threads),
               estimate(layer, target, rows, block)),
        rows_(rows),
        block_(block) {}

  std::string source(const plan::Layer& layer) const override {
    return KernelSource(layer)
        .integer("kKindNumber",
                 static_cast<int>(std::get<plan::Reduction>(layer.head().operation).kind))
        .flag("kAlongChannels", rows_.along_channels)
        .sizes("kRowPixels", rows_.pixels)
        .sizes("kPlaces", rows_.places)
        .integer("kRun", rows_.run)
        .integer("kTeam", block_.team)
        .flag("kTeamInside", rows_.team_inside)
        .integer("kThreads", block_.threads)
        .include(family());
  }

  Constants pack(const plan::Layer& layer) const override {
    const auto& reduction = std::get<plan::Reduction>(layer.head().operation);
    const std::array parameters{reduction.decoding.scale,
                                static_cast<float>(reduction.decoding.zero_point),
                                reduction.epsilon};
    return {.weights = from_floats(DType::f32, {std::ssize(parameters)}, parameters),
            .tables = padded_tables(layer.head(), rows_.run)};
  }

  Grid grid(const plan::Layer&, std::int64_t samples) const override {
    return {.blocks = count_blocks(rows_, block_, samples), .threads = block_.threads};
  }

  std::shared_ptr<const Tactic> resized(const plan::Layer& layer,
                                        const Target& target) const override {
    return std::make_shared<ReductionTactic>(layer, target, Rows(layer, rows_.run), block_);
  }

 private:
  Rows rows_;
  Block block_;
};

/// Wide runs take more registers, and more shared memory for their totals.
std::vector<Block> blocks_for(const Rows& rows) {
  const std::int64_t most_threads = kMostThreads * 4 / rows.run;
  std::vector<Block> blocks;
  for (std::int64_t team = 1; team < 2 * rows.items && team <= most_threads; team *= 2) {
    const std::int64_t fewest = std::max(kFewestThreads, team);
    const std::int64_t most =
        rows.team_inside ? fewest : std::clamp(32 * team, fewest, most_threads);
    for (std::int64_t threads = most; threads >= fewest; threads /= 4)
      blocks.push_back({team, threads});
  }
  return blocks;
}

bool takes(const plan::Layer& layer, const Target&) {
  return layer.as<plan::Reduction>() && !plan::is_long_integer(layer.input().type);
}

Verdict applies(const plan::Layer&, const Target&) { return Verdict::yes(); }

Tactics tactics(const plan::Layer& layer, const Target& target) {
  const plan::View& input = layer.input();
  const std::int64_t widest = input.stride.channels == 1 ? 16 / size_of(input.type) : 4;
  Tactics found;
  for (const std::int64_t run : {4, 8, 16}) {
    if (run > 4 && (run != widest || input.extent.channels < run)) continue;
    const Rows rows(layer, run);
    for (const Block block : blocks_for(rows))
      found.push_back(std::make_shared<ReductionTactic>(layer, target, rows, block));
  }
  // These layers are too small a part of a network to earn more of the tuner's time.
  constexpr std::size_t kMostTactics = 8;
  std::ranges::stable_sort(found, {}, &Tactic::estimate_us);
  found.resize(std::min(found.size(), kMostTactics));
  return found;
}

}  // namespace

const Family kReduction{"reduction", takes, applies, tactics};

}  // namespace qfuse::cuda
