#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "qfuse/tensor.h"

namespace qfuse::plan {

/// Depth, height and width. 2D layers have a depth of 1, 1D layers a height of 1 too.
using Spatial = std::array<std::int64_t, 3>;

constexpr std::int64_t volume(const Spatial& size) { return size[0] * size[1] * size[2]; }

/// One number for each axis of a tensor.
struct Axes {
  std::int64_t batch = 1;
  std::int64_t channels = 1;
  Spatial spatial{1, 1, 1};

  bool operator==(const Axes&) const = default;
};

/// An axis of a view: 0 is the batch, 1 the channels, and 2 to 4 are the depth, height and width.
using Axis = std::size_t;
constexpr Axis kChannelAxis = 1;
constexpr Axis kWidthAxis = 4;
constexpr Axis kAxisCount = 5;

/// One number of an Axes, const or not.
constexpr auto& along(auto& axes, Axis axis) {
  return axis == 0 ? axes.batch : axis == kChannelAxis ? axes.channels : axes.spatial[axis - 2];
}

/// An index into Plan::buffers.
using BufferId = std::int32_t;

constexpr bool is_long_integer(DType type) { return type == DType::i32 || type == DType::i64; }

/// The pixels `first + i * step` of a tensor.
struct Phase {
  Spatial whole;  ///< The tensor's size.
  Spatial first;
  Spatial step;
};

/// How a layer sees a buffer. Strides express layouts, broadcasts (stride 0) and parts of a wider
/// tensor alike; fast kernels ask for has_pixel_pitch().
struct View {
  BufferId buffer = 0;
  DType type = DType::f32;
  Axes extent;
  Axes stride;              ///< In elements.
  std::int64_t offset = 0;  ///< Of the first element, in elements.
  std::string value;        ///< The graph value whose elements these are, in N, C, D, H, W order.
  std::optional<Phase> phase;  ///< If it shows only some of that value's pixels.
  /// Elements after each pixel's last channel that belong to nothing, and may be overwritten.
  std::int64_t padding = 0;
  /// The model has the value in FP32, and the build may hold it in FP16. A layer that rounds a
  /// finite number of it to infinity reports Fault::overflow.
  bool is_narrowed = false;
  /// Of a stage's output: whether it reaches memory, or only the later stages of its layer.
  bool is_stored = true;

  /// Channels last, with pixels `pitch` elements apart. Elements between the last channel and the
  /// next pixel are not this view's: no layer may depend on them, or write any but `padding`.
  static View channels_last(BufferId buffer, DType type, const Axes& extent, std::int64_t pitch);

  /// Dense, in ONNX's order.
  static View channels_first(BufferId buffer, DType type, const Axes& extent);

  /// Of a view that shows all pixels: every `step`-th one, from `first` on.
  View in_phase(const Spatial& first, const Spatial& step) const;

  /// Makes that axis the channels, and the channels that axis, over the same memory.
  void swap_channels_with(Axis axis) {
    std::swap(extent.channels, along(extent, axis));
    std::swap(stride.channels, along(stride, axis));
  }

  /// Whether channels are adjacent and all pixels of all samples lie pixel_pitch() apart.
  bool has_pixel_pitch() const;

  /// In elements. Meaningful only if has_pixel_pitch().
  std::int64_t pixel_pitch() const { return stride.batch / volume(extent.spatial); }

  /// The index in the buffer of one element.
  std::int64_t index(std::int64_t sample, std::int64_t channel, const Spatial& at) const {
    return offset + sample * stride.batch + channel * stride.channels + at[0] * stride.spatial[0] +
           at[1] * stride.spatial[1] + at[2] * stride.spatial[2];
  }
};

/// The depth, height or width, if neighbours along it are adjacent in memory.
inline std::optional<Axis> adjacent_spatial_axis(const View& view) {
  for (Axis axis = kWidthAxis; axis > kChannelAxis; --axis)
    if (along(view.stride, axis) == 1 && along(view.extent, axis) > 1) return axis;
  return std::nullopt;
}

}  // namespace qfuse::plan
