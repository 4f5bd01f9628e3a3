#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "core/math.h"
#include "cuda/device/hopper/reduction.h"
#include "cuda/device/hopper/tiling.h"

namespace qfuse::cuda {

/// How a block's warpgroups share the work.
struct WarpgroupLayout {
  std::int64_t teams = 1;      ///< Take turns at tiles.
  std::int64_t groups = 1;     ///< Warpgroups in a team.
  std::int64_t fragments = 1;  ///< Of 64 pixels, per warpgroup.

  std::int64_t tile_rows() const { return 64 * fragments * groups; }
  std::int64_t threads() const { return 128 * teams * groups + 64; }
};

/// The settings of pipeline.cuh for one layer and tiling.
struct Schedule : Reduction {
  WarpgroupLayout layout;
  std::int64_t filter_tiles = 0;
  std::int64_t loads = 0;         ///< Per tile and block.
  std::int64_t summed_loads = 0;  ///< After so many, the tensor cores' sums are added up in FP32.
  std::int64_t slab_taps = 0;     ///< Taps in one stage of weights.
  std::int64_t input_stages = 0;
  std::int64_t weight_stages = 0;
  std::int64_t split = 1;      ///< Blocks of a cluster that share a tile's reduction.
  std::int64_t multicast = 1;  ///< Blocks of a cluster that share their weights.
  std::int64_t shared_bytes = 0;
  std::int64_t blocks_per_sm = 1;  ///< Of this kernel, at once.
  std::int64_t most_workers = std::numeric_limits<std::int64_t>::max();
  /// Whether a second block's registers and shared memory fit beside one, be it of the next kernel.
  bool leaves_room = false;

  bool promotes() const { return summed_loads < loads; }
  std::int64_t slab_bytes() const { return slab_taps * tap_bytes(); }
  std::int64_t slabs(const Tiling& tiling) const {
    return loads * tiling.taps_per_load / slab_taps;
  }
  bool weights_stay(const Tiling& tiling) const {
    return weight_stages == slabs(tiling) && multicast == 1;
  }

  /// Blocks, or clusters that split a reduction, among which one filter tile's `tiles` are shared.
  std::int64_t workers(std::int64_t tiles, const Target& target) const;

  std::string name(const Tiling& tiling) const;
};

/// What else a block does with each tile, and needs for that: the links of a chain, for example.
struct AddedCost {
  std::int64_t loads = 0;  ///< Of another product, which pass through the same rings.
  std::int64_t shared_bytes = 0;
  double product_cycles = 0;  ///< For 64 pixels.
  double epilogue_cycles = 0;
};

/// The layouts worth trying.
std::vector<WarpgroupLayout> warpgroup_layouts();

/// The schedules with this layout and tiling that fit the target and are not plainly wasteful.
std::vector<Schedule> schedules(const plan::Layer& layer, const Target& target,
                                const WarpgroupLayout& layout, const Tiling& tiling,
                                const AddedCost& added = {});

/// Of the busiest multiprocessor.
double estimate_cycles(const plan::Layer& layer, const Target& target, const Schedule& schedule,
                       const Tiling& tiling, const AddedCost& added = {});

}  // namespace qfuse::cuda
