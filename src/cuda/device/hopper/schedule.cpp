#include "cuda/device/hopper/schedule.h"

#include <algorithm>
#include <set>

#include "core/elements.h"

namespace qfuse::cuda {
namespace {

constexpr std::int64_t kMostStages = 16;
constexpr std::int64_t kSpareRegisters = 28;

std::int64_t registers_for(const plan::Layer& layer, const Schedule& schedule) {
  const std::int64_t bytes_per_element =
      (schedule.promotes() ? 8 : 4) + operand_bytes_per_element(branches_of(layer));
  const std::int64_t moments = gathers_moments(layer) ? schedule.tile_filters / 2 : 0;
  return schedule.layout.fragments * (schedule.tile_filters / 2 * bytes_per_element / 4 + 4) +
         moments + kSpareRegisters;
}

/// Shares `budget` bytes between the rings, and adds to `found` each way that works.
class StagePlanner {
 public:
  StagePlanner(const Tiling& tiling, std::int64_t rounds, std::int64_t fixed_bytes,
               std::int64_t budget, std::int64_t fewest_inputs)
      : tiling_(tiling),
        rounds_(rounds),
        fixed_bytes_(fixed_bytes),
        room_(budget - fixed_bytes),
        fewest_inputs_(fewest_inputs) {}

  /// All of the filter tile's weights stay in shared memory.
  bool keep_weights(Schedule& schedule) const {
    schedule.slab_taps = tiling_.taps_per_load;
    // With a single tile nothing hides the weights' arrival, so start on the first of them.
    if (rounds_ <= schedule.layout.teams && schedule.slab_taps % 3 == 0) schedule.slab_taps /= 3;
    schedule.weight_stages = schedule.slabs(tiling_);
    return schedule.multicast == 1 && schedule.weight_stages <= 4 * kMostStages &&
           fill_with_inputs(schedule);
  }

  /// The weights pass through a ring again for every tile.
  bool stream_weights(Schedule& schedule) const {
    const bool small_taps = schedule.tap_bytes() <= 8192;
    schedule.slab_taps = small_taps && tiling_.taps_per_load % 3 == 0 ? 3 : 1;
    const std::int64_t inputs_room =
        tiling_.taps_per_load > 1
            ? std::min(fewest_inputs_, rounds_ * schedule.loads) * stage_bytes(schedule)
            : room_ / (stage_bytes(schedule) + schedule.slab_bytes()) * stage_bytes(schedule);
    schedule.weight_stages = std::min(
        {(room_ - inputs_room) / schedule.slab_bytes(), kMostStages, schedule.slabs(tiling_)});
    return schedule.weight_stages >= 3 && fill_with_inputs(schedule);
  }

 private:
  std::int64_t stage_bytes(const Schedule& schedule) const {
    return round_up(tiling_.load_rows * schedule.chunk_bytes, 1024);
  }

  bool fill_with_inputs(Schedule& schedule) const {
    const std::int64_t weight_bytes = schedule.weight_stages * schedule.slab_bytes();
    const std::int64_t wanted = std::min(rounds_ * schedule.loads, kMostStages);
    schedule.input_stages = std::min((room_ - weight_bytes) / stage_bytes(schedule), wanted);
    schedule.shared_bytes =
        fixed_bytes_ + weight_bytes + schedule.input_stages * stage_bytes(schedule);
    return schedule.input_stages >= std::min(wanted, fewest_inputs_);
  }

  const Tiling& tiling_;
  std::int64_t rounds_;
  std::int64_t fixed_bytes_;
  std::int64_t room_;
  std::int64_t fewest_inputs_;
};

/// Tables, barriers and the sums that other blocks of a split send.
std::int64_t fixed_bytes(const Schedule& schedule, std::int64_t table_bytes) {
  constexpr std::int64_t kBarrierBytes = 16 * 5 * kMostStages + 256;
  const std::int64_t sums = schedule.layout.tile_rows() * schedule.tile_filters * 4 /
                            schedule.split * (schedule.split - 1);
  return std::max<std::int64_t>(sums, 512) + table_bytes * schedule.tile_filters + kBarrierBytes;
}

}  // namespace

std::int64_t Schedule::workers(std::int64_t tiles, const Target& target) const {
  if (split > 1) return tiles;
  const std::int64_t clusters = target.multiprocessors * blocks_per_sm / filter_tiles / multicast;
  return std::clamp<std::int64_t>(std::min(clusters, most_workers), 1, ceil_div(tiles, multicast)) *
         multicast;
}

std::string Schedule::name(const Tiling& tiling) const {
  std::string text =
      formatted("{}{}{}x{} warpgroups={}x{}x{} stages={}+{}", tiling.name,
                tiling.name.empty() ? "" : " ", layout.tile_rows(), tile_filters, layout.teams,
                layout.groups, layout.fragments, input_stages, weight_stages);
  if (slab_taps > 1) text += formatted("x{}", slab_taps);
  if (is_diagonal()) text += " diagonal";
  if (promotes()) text += " promoted";
  if (blocks_per_sm > 1) text += formatted(" blocks={}", blocks_per_sm);
  if (split > 1) text += formatted(" split_k={}", split);
  if (multicast > 1) text += formatted(" multicast={}", multicast);
  return text;
}

std::vector<WarpgroupLayout> warpgroup_layouts() {
  return {{1, 1, 1}, {1, 1, 2}, {1, 2, 1}, {1, 2, 2}, {1, 3, 1}, {1, 4, 1},
          {2, 1, 1}, {2, 1, 2}, {3, 1, 1}, {3, 1, 2}, {4, 1, 1}, {2, 2, 1}};
}

std::vector<Schedule> schedules(const plan::Layer& layer, const Target& target,
                                const WarpgroupLayout& layout, const Tiling& tiling,
                                const AddedCost& added) {
  const auto& conv = geometry_of(layer);
  const std::int64_t tiles = tiling.count(layer.input().extent.batch);
  const std::int64_t table_bytes = table_bytes_per_filter(branches_of(layer));
  struct Sharing {
    std::int64_t split, multicast, blocks_per_sm, share_of_sm;
  };
  static const std::vector<Sharing> kSharings{{1, 1, 1, 2}, {1, 1, 1, 1}, {1, 1, 2, 2},
                                              {1, 1, 3, 3}, {1, 2, 1, 1}, {2, 1, 1, 2},
                                              {2, 1, 1, 1}, {4, 1, 1, 2}, {4, 1, 1, 1}};

  std::vector<Schedule> found;
  std::set<std::string> names;
  for (const Reduction& reduction : reductions(branches_of(layer)))
    for (const Sharing& sharing : kSharings) {
      const std::int64_t loads =
          plan::volume(conv.window.kernel) / tiling.taps_per_load * reduction.chunks + added.loads;
      Schedule schedule{reduction, layout};
      schedule.filter_tiles = reduction.tiles(branches_of(layer)).count();
      schedule.loads = loads / sharing.split;
      schedule.summed_loads = schedule.loads;
      // The zero weights between groups add nothing to a sum, nor to its error.
      const std::int64_t terms_per_load =
          tiling.taps_per_load * std::min(schedule.chunk_bytes, conv.channels_per_group());
      if (is_float8(conv.operand_type))
        schedule.summed_loads = std::min(schedule.loads, kMostFloat8Terms / terms_per_load);
      if (schedule.summed_loads == 0) continue;
      schedule.split = sharing.split;
      schedule.multicast = sharing.multicast;
      schedule.blocks_per_sm = sharing.blocks_per_sm;
      if (gathers_moments(layer)) {
        schedule.most_workers = parts_of_moments(layer);
        if (sharing.split * sharing.multicast > 1 || !tiling.keeps_samples_apart) continue;
      }
      const std::int64_t all_tiles = tiles * schedule.filter_tiles;
      const std::int64_t rounds = ceil_div(tiles, schedule.workers(tiles, target));
      const std::int64_t registers = registers_for(layer, schedule);
      if (registers > register_limit(layout.threads() * sharing.blocks_per_sm) ||
          rounds < layout.teams)
        continue;
      if (sharing.blocks_per_sm > 1 && all_tiles <= target.multiprocessors) continue;
      if (sharing.blocks_per_sm > 2 && reduction.tile_filters > 32) continue;
      if (sharing.split > 1 &&
          (loads % sharing.split != 0 || all_tiles * sharing.split > target.multiprocessors))
        continue;
      if (sharing.multicast > tiles) continue;

      // Within a tile, a stage is released only once the next is in use, so one alone would
      // deadlock. A tile's only stage can be refilled during the links.
      const std::int64_t other_bytes =
          fixed_bytes(schedule, table_bytes) + added.shared_bytes +
          bytes_for_moments(layer, 4 * layout.teams * layout.groups, schedule.tile_filters);
      const StagePlanner planner(tiling, rounds, other_bytes,
                                 target.shared_bytes_per_block(sharing.share_of_sm),
                                 added.shared_bytes > 0 && schedule.loads == 1 ? 1 : 2);
      if (!planner.keep_weights(schedule) && !planner.stream_weights(schedule)) continue;
      schedule.leaves_room = schedule.shared_bytes <= target.shared_bytes_per_block(2) &&
                             registers <= register_limit(2 * layout.threads());
      if (names.insert(schedule.name(tiling)).second) found.push_back(schedule);
    }
  return found;
}

}  // namespace qfuse::cuda
