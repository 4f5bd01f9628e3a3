#pragma once

#include <cstdint>
#include <string>

#include "cuda/target.h"
#include "plan/ir/layer.h"

namespace qfuse::cuda {

/// The settings of planar.cuh: how a block and its threads share the output of one filter.
struct PlanarTile {
  std::int64_t depth = 1;    ///< Output planes of a block.
  std::int64_t bands = 1;    ///< Threads down.
  std::int64_t columns = 1;  ///< Threads across.
  std::int64_t rows = 1;     ///< Adjacent rows of a thread.
  std::int64_t sweeps = 1;   ///< Columns of a thread, `columns` apart.
  std::int64_t planes_ahead = 1;

  std::int64_t threads() const { return bands * columns; }
  plan::Spatial size() const { return {depth, bands * rows, sweeps * columns}; }
  std::string name() const;
};

/// What follows from a tile for one layer.
struct PlanarLayout {
  PlanarLayout(const plan::Layer& layer, const Target& target, const PlanarTile& tile);

  plan::Spatial input{};  ///< Under the tile.
  std::int64_t thread_input_rows = 0;
  std::int64_t row_pieces = 0;  ///< Of 16 bytes, enough for a row at any alignment.
  std::int64_t pitch = 0;       ///< Bytes between rows of a stage.
  std::int64_t stages = 0;
  std::int64_t shared_bytes = 0;
  std::int64_t blocks_per_sample = 0;
  std::int64_t blocks_per_sm = 0;  ///< Zero if the tile does not fit.
};

double estimate_us(const plan::Layer& layer, const Target& target, const PlanarTile& tile);

}  // namespace qfuse::cuda
