#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "qfuse/images.h"
#include "qfuse/tensor.h"

// How the caller's memory holds an input or an output, where that differs from the model's own
// type and order.

namespace qfuse {

/// The order of a tensor that the model sees as N x C x ..., under TensorRT's names. Those with a
/// `d` are for rank 5; the others, but for `chw`, are for ranks 2 to 4. A number pads the channels
/// to its multiple. Padding is never read as data, and an output's may be left as it was.
enum class MemoryLayout : std::uint8_t {
  chw,  ///< The model's own order, at any rank.
  hwc,  ///< N x H x W x C, as for the next four.
  hwc8,
  hwc16,
  dhwc,
  dhwc8,
  chw2,  ///< N x C/2 x H x W x 2, and likewise for the rest.
  chw4,
  chw16,
  chw32,
  cdhw32,
};

std::string_view to_string(MemoryLayout layout);

struct PortFormat {
  /// By default the model's. A float port may take any of f32, f16, bf16, i8 and u8, and an integer
  /// port i32 or i64.
  std::optional<DType> type;
  MemoryLayout layout = MemoryLayout::chw;

  /// For i8 or u8 at a float port, which then holds (code - zero_point) * scale. Without a scale,
  /// u8 holds plain numbers, and i8 the codes of the model's own Q or DQ node at that port.
  std::optional<float> scale;
  std::int32_t zero_point = 0;

  /// In place of all the above: the input takes uint8 frames of any size, which the engine fits to
  /// the model as Options::images says. Its shapes are then those of the frames.
  std::optional<PixelFormat> pixels;
  /// If the frames' rows are padded, how many pixels each has. The array is then N x rows x pitch.
  std::int64_t frame_width = 0;

  bool operator==(const PortFormat&) const = default;
};

/// Reads "fp16:hwc8", "uint8", "hwc" or, with a scale and a zero point, "uint8:hwc:0.02:114".
/// Frames are "rgb", "bgr", "nv12" or "nv12-709", and with padded rows "nv12:1280". Throws Error.
PortFormat parse_port_format(std::string_view text);

/// The dense row-major array that holds a tensor of `model_shape`: 2x3x8x8 in hwc8 is 2x8x8x8.
/// Throws Error if the layout is not for that rank.
Shape shape_in_layout(const Shape& model_shape, MemoryLayout layout);

/// Copies a tensor in the model's order into such an array, with zeros for padding.
Tensor to_layout(const Tensor& tensor, MemoryLayout layout);

/// The inverse of to_layout().
Tensor from_layout(const Tensor& array, MemoryLayout layout, const Shape& model_shape);

/// The elements of any type as numbers. Codes are not scaled.
std::vector<double> to_doubles(const Tensor& tensor);

/// An input or output of an engine.
struct TensorInfo {
  std::string name;
  DType type = DType::f32;
  Shape shape;  ///< Of the dense row-major array that is bound.

  MemoryLayout layout = MemoryLayout::chw;
  Shape model_shape;  ///< The same as `shape`, in the layout chw.

  /// If it holds codes at a float port of the model: the number is (code - zero_point) * scale.
  std::optional<float> scale;
  std::int32_t zero_point = 0;

  /// If so, `shape` is the largest that it can be. See ExecutionContext::output_shape().
  bool shape_depends_on_data = false;
};

}  // namespace qfuse
