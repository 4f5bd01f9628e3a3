#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/device/fragments/filter_tiles.h"
#include "cuda/device/fragments/multiplier.h"

namespace qfuse::cuda {

/// The host side of projection.cuh: how the filters of one stage are shared out.
struct Projection {
  Projection(const plan::Stage& stage, const Target& target, std::int64_t width,
             std::int64_t most_copies = 1);

  Multiplier multiplier;
  std::int64_t tile_filters;
  std::int64_t block_tiles;
  std::int64_t copies;  ///< Blocks for each tile of pixels.
  std::int64_t steps;   ///< Of 32 bytes, through a pixel's channels.
  std::int64_t table_bytes;

  /// Of one block.
  std::int64_t constant_bytes() const {
    return block_tiles * tile_filters * (column_bytes() + table_bytes);
  }

  /// Of one warp, for 16 pixels by one tile.
  double task_instructions(const plan::Stage& stage) const;
  double task_cycles(const plan::Stage& stage) const;

  /// Its Config, as a struct of that name. `stage` is one of `layer`.
  void define(KernelSource& source, std::string_view name, const plan::Layer& layer,
              const plan::Stage& stage) const;

  /// Its constants follow those of the stages before it.
  Constants pack(const plan::Stage& stage, Constants before) const;

 private:
  /// Of one filter's weights.
  std::int64_t column_bytes() const { return 32 * steps * multiplier.expansion(); }
};

/// The widths of tiles that leave few columns idle.
std::vector<std::int64_t> projection_widths(const plan::Stage& stage);

}  // namespace qfuse::cuda
