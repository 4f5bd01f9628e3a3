#pragma once

#include <cstdint>
#include <vector>

#include "cuda/device/fragments/filter_tiles.h"

namespace qfuse::cuda {

/// How a convolution is cut into tiles of filters, and each tile's input channels into chunks. A
/// tile reads all the groups of its filters, and has zero weights for the pairs of a filter and a
/// channel that belong to different groups.
struct Reduction {
  std::int64_t tile_filters = 0;
  /// Columns of one wgmma. If they are fewer than the tile's, its weights are block-diagonal: each
  /// 32 bytes of the one chunk meet only their own filters.
  std::int64_t product_filters = 0;
  std::int64_t chunk_bytes = 0;  ///< Of each pixel's channels, per load.
  std::int64_t chunks = 0;

  bool is_diagonal() const { return product_filters < tile_filters; }
  std::int64_t tap_bytes() const { return product_filters * chunk_bytes; }
  FilterTiles tiles(Branches branches) const { return {branches, tile_filters, product_filters}; }
};

/// The cuts that waste little.
std::vector<Reduction> reductions(Branches branches);

/// Weights as they lie in shared memory, so that a stage is one plain copy:
/// [filter tile][load][tap of the load][column][chunk], with each tap's 16-byte pieces swizzled.
Tensor pack_weights(Branches branches, const Reduction& reduction, std::int64_t taps_per_load);

}  // namespace qfuse::cuda
