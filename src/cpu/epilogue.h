#pragma once

#include <cstdint>
#include <vector>

#include "cpu/kernels/kernels.h"
#include "cpu/pixels.h"
#include "cpu/routine.h"
#include "plan/ir/stage.h"

namespace qfuse::cpu {

TileAddress tile_address(const plan::View& view, const Frame& frame, Corner corner,
                         std::int64_t rows);

/// Runs a layer's epilogue on one tile at a time. Each register is a tile at the start of the
/// thread's scratch; a step overwrites its input if no later step needs that.
class TileEpilogue {
 public:
  TileEpilogue(const plan::Stage& stage, const Kernels& kernels);

  std::int64_t scratch_bytes() const { return tiles_ * kTileSize * std::int64_t{sizeof(float)}; }

  /// Where run() expects the layer's own values.
  static float* source(const Frame& frame) { return reinterpret_cast<float*>(frame.scratch); }

  /// Runs the steps and stores the results.
  void run(const Frame& frame, Corner corner, Tile tile) const;

 private:
  void assign_tiles();

  const Kernels* kernels_;
  std::vector<plan::View> operands_;
  std::vector<plan::View> outputs_;
  plan::Epilogue epilogue_;            ///< Each vector covers one tile, or else all channels.
  std::vector<std::int64_t> tile_of_;  ///< By register.
  std::int64_t tiles_ = 0;
};

}  // namespace qfuse::cpu
