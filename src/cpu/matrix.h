#pragma once

#include <cstdint>

#include "cpu/kernels/kernels.h"
#include "cpu/routine.h"
#include "plan/ir/stage.h"

// What the routines that multiply two tensors share.

namespace qfuse::cpu {

/// Elements of a view, from `first` on.
struct Matrix {
  const plan::View& view;
  std::int64_t first;
  std::int64_t row_stride;
  std::int64_t column_stride;
  std::int32_t zero_point;

  Matrix transposed() const { return {view, first, column_stride, row_stride, zero_point}; }
};

/// Its columns run along the width, and by default its rows along the height.
Matrix matrix_at(const plan::View& view, const plan::Axes& corner,
                 plan::Axis row_axis = plan::kWidthAxis - 1, std::int32_t zero_point = 0);

/// `size` of a matrix, less its zero point, as rows that lie `pitch` apart. `scratch` holds a tile.
void load_matrix(const Kernels& kernels, const Frame& frame, const Matrix& from, Tile size,
                 float* scratch, float* out, std::int64_t pitch);

/// The product of `tile.rows` rows that lie `pitch` apart and a panel of terms x kTileChannels.
void multiply_panel(const Kernels& kernels, Tile tile, const float* rows, std::int64_t pitch,
                    std::int64_t terms, const float* panel, float* out);

}  // namespace qfuse::cpu
