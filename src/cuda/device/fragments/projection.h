#pragma once

#include <cstddef>
#include <cstdint>

#include "cuda/device/fragments/filter_tiles.h"
#include "cuda/device/fragments/multiplier.h"

namespace qfuse::cuda {

/// The host side of projection.cuh: how the filters of a layer's last stage are shared out.
struct Projection {
  Projection(const plan::Layer& layer, const Target& target, std::int64_t width,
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
  double task_instructions(const plan::Layer& layer) const;
  double task_cycles(const plan::Layer& layer) const;

  /// The struct Product.
  void define(KernelSource& source, const plan::Layer& layer) const;

  /// Its weights follow the bytes of `first`.
  Constants pack(const plan::Layer& layer, const Tensor& first) const;

 private:
  /// Of one filter's weights.
  std::int64_t column_bytes() const { return 32 * steps * multiplier.expansion(); }
};

/// The widths of tiles that leave few columns idle.
std::vector<std::int64_t> projection_widths(const plan::Layer& layer);

}  // namespace qfuse::cuda
