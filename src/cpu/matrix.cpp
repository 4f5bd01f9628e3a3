#include "cpu/matrix.h"

#include <algorithm>

namespace qfuse::cpu {

Matrix matrix_at(const plan::View& view, const plan::Axes& corner, plan::Axis row_axis,
                 std::int32_t zero_point) {
  return {view, view.index(corner.batch, corner.channels, corner.spatial),
          along(view.stride, row_axis), view.stride.spatial[2], zero_point};
}

void load_matrix(const Kernels& kernels, const Frame& frame, const Matrix& from, Tile size,
                 float* scratch, float* out, std::int64_t pitch) {
  TileAddress address{frame.buffers[from.view.buffer], from.view.type, from.column_stride};
  const auto zero_point = static_cast<float>(from.zero_point);
  for (std::int64_t top = 0; top < size.rows; top += kTileRows) {
    for (std::int64_t left = 0; left < size.channels; left += kTileChannels) {
      const Tile tile{std::min(kTileRows, size.rows - top),
                      std::min(kTileChannels, size.channels - left)};
      for (std::int64_t row = 0; row < tile.rows; ++row)
        address.row_offsets[row] =
            from.first + (top + row) * from.row_stride + left * from.column_stride;
      kernels.load(tile, address, scratch);
      for (std::int64_t row = 0; row < tile.rows; ++row) {
        const float* loaded = scratch + row * kTileChannels;
        float* to = out + (top + row) * pitch + left;
#pragma omp simd
        for (std::int64_t i = 0; i < tile.channels; ++i) to[i] = loaded[i] - zero_point;
      }
    }
  }
}

void multiply_panel(const Kernels& kernels, Tile tile, const float* rows, std::int64_t pitch,
                    std::int64_t terms, const float* panel, float* out) {
  for (std::int64_t left = 0; left < tile.channels; left += kernels.panel_filters)
    kernels.multiply_floats({tile.rows, std::min(kernels.panel_filters, tile.channels - left)},
                            {.patches = rows,
                             .patch_pitch = pitch,
                             .words = terms,
                             .weights = panel + left,
                             .panel_filters = kTileChannels},
                            out + left);
}

}  // namespace qfuse::cpu
