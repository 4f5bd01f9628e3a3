#include "cuda/families/stem/cells.h"

#include <cstring>

#include "core/math.h"

namespace qfuse::cuda {
namespace {

/// How far a tap lies from the start of the window's first cell.
std::int64_t pixel_of_tap(const plan::Window& window, int axis, std::int64_t tap) {
  return round_up(window.pad_before[axis], window.stride[axis]) - window.pad_before[axis] +
         tap * window.dilation[axis];
}

}  // namespace

Cells::Cells(const plan::Convolution& conv) {
  const plan::Window& window = conv.window;
  for (const int axis : {1, 2}) {
    before[axis] = ceil_div(window.pad_before[axis], window.stride[axis]);
    taps[axis] = pixel_of_tap(window, axis, window.kernel[axis] - 1) / window.stride[axis] + 1;
  }
  elements = window.kernel[0] * conv.channels_per_group() * window.stride[1] * window.stride[2];
  planes = ceil_div(elements * size_of(conv.operand_type), 16);
}

Tensor pack_cell_weights(const plan::Convolution& conv, const FilterTiles& tiles) {
  const Cells cells(conv);
  const plan::Window& window = conv.window;
  const Tensor weights = as_multiplied(conv.weights);
  const std::int64_t element_bytes = size_of(weights.type());
  const std::int64_t channels = conv.channels_per_group();
  const std::int64_t length = weights.size() / conv.filters();
  const std::int64_t slices = 2 * cells.products();

  Tensor packed(DType::u8, {tiles.count(), slices, tiles.width(), 16});
  for (std::int64_t i = 0; i < length; ++i) {
    const std::int64_t tap = i / channels;
    const std::int64_t depth = tap / (window.kernel[1] * window.kernel[2]);
    const std::int64_t y = pixel_of_tap(window, 1, tap / window.kernel[2] % window.kernel[1]);
    const std::int64_t x = pixel_of_tap(window, 2, tap % window.kernel[2]);
    const std::int64_t row =
        (depth * channels + i % channels) * window.stride[1] + y % window.stride[1];
    const std::int64_t byte = (row * window.stride[2] + x % window.stride[2]) * element_bytes;
    const std::int64_t slice =
        (byte / 16 * cells.taps[1] + y / window.stride[1]) * cells.taps[2] + x / window.stride[2];
    for (std::int64_t column = 0; column < tiles.count() * tiles.width(); ++column) {
      const std::int64_t filter = tiles.filter_in_column(column);
      if (filter >= conv.filters()) continue;
      const std::int64_t piece =
          (column / tiles.width() * slices + slice) * tiles.width() + column % tiles.width();
      std::memcpy(&packed.bytes()[piece * 16 + byte % 16],
                  &weights.bytes()[(filter * length + i) * element_bytes], element_bytes);
    }
  }
  return packed;
}

}  // namespace qfuse::cuda
