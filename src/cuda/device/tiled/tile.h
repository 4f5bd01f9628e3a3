#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "core/math.h"
#include "cuda/device/fragments/multiplier.h"

namespace qfuse::cuda {

/// A window as the taps that are gathered from memory, times those that shift within a stage.
struct SplitWindow {
  /// Shifts along the last `shifted_axes` axes, which must have stride 1 and keep their size.
  SplitWindow(const plan::Window& window, std::size_t shifted_axes);

  plan::Window gathered;
  plan::Window shifted;
  std::int64_t halo_rows = 0;  ///< Pixels from the first shifted tap to the last.

  std::int64_t gathered_taps() const { return plan::volume(gathered.kernel); }
  std::int64_t shifted_taps() const { return plan::volume(shifted.kernel); }
};

/// The constants of tiled.cuh.
struct BlockTile {
  SplitWindow window;
  std::int64_t tile_filters = 0;
  std::int64_t filter_tiles = 0;
  std::int64_t piece_bytes = 0;  ///< Of one copy from the input.
  std::int64_t tap_pieces = 0;   ///< Copies for the channels that a tile reads under one tap.
  std::int64_t fragments = 0;    ///< Of 16 pixels, for each warp.
  std::int64_t warp_rows = 0;
  std::int64_t block_tiles = 0;
  std::int64_t chunk_bytes = 0;
  std::int64_t stages = 0;
  std::int64_t early_fragments = 0;
  std::int64_t blocks_per_sm = 0;
  std::int64_t shared_bytes = 0;
  /// Blocks that may share a block of filters. Only moments limit them.
  std::int64_t most_workers = std::numeric_limits<std::int64_t>::max();
  double estimate_us = 0;

  std::int64_t rows() const { return 16 * fragments * warp_rows; }
  std::int64_t threads() const { return 32 * warp_rows * block_tiles; }
  std::int64_t filter_blocks() const { return ceil_div(filter_tiles, block_tiles); }
  std::int64_t pixel_tiles(std::int64_t samples) const {
    return ceil_div(samples * plan::volume(window.gathered.output), rows());
  }
  std::int64_t blocks(std::int64_t samples) const {
    return std::min(pixel_tiles(samples), most_workers) * filter_blocks();
  }
  std::int64_t loads() const {
    return ceil_div(window.gathered_taps() * tap_pieces * piece_bytes, chunk_bytes);
  }

  /// Of one stage.
  std::int64_t row_bytes() const {
    return round_up((rows() + window.halo_rows) * chunk_bytes, 128);
  }
  std::int64_t weight_bytes(const Multiplier& multiplier) const {
    return block_tiles * window.shifted_taps() * tile_filters * chunk_bytes *
           multiplier.expansion();
  }

  std::string name() const;

  /// See Tactic::resized().
  std::optional<BlockTile> resized(const plan::Layer& layer) const;
};

/// The cost model's favourite tiles for each shape of a warp's share.
std::vector<BlockTile> search_block_tiles(const plan::Layer& layer, const Target& target);

}  // namespace qfuse::cuda
