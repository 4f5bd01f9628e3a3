#pragma once

#include <cstdint>

#include "cuda/device/hopper/wgmma.h"
#include "plan/ir/layer.h"

namespace qfuse::cuda {

/// A convolution restated over the cells of cells.cuh, where it has stride 1.
struct Cells {
  explicit Cells(const plan::Convolution& conv);

  plan::Spatial before{0, 0, 0};  ///< Cells of padding.
  plan::Spatial taps{1, 1, 1};    ///< The window, in cells.
  std::int64_t elements = 0;      ///< In one cell.
  std::int64_t planes = 0;        ///< Its pieces of 16 bytes.

  /// For each fragment; each takes two planes of a tap.
  std::int64_t products() const { return (planes * plan::volume(taps) + 1) / 2; }
};

/// [filter tile][plane][cell tap][column][16 bytes], with zeros where the window has no tap.
Tensor pack_cell_weights(const plan::Convolution& conv, const FilterTiles& tiles);

}  // namespace qfuse::cuda
