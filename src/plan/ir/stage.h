#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/elements.h"
#include "plan/ir/epilogue.h"
#include "plan/ir/resampling.h"
#include "plan/ir/tensor_operations.h"
#include "plan/ir/view.h"
#include "qfuse/tensor.h"

namespace qfuse::plan {

/// A sliding window: along each axis, tap t of output o reads o * stride - pad_before + t *
/// dilation.
struct Window {
  Spatial input{1, 1, 1};
  Spatial output{1, 1, 1};
  Spatial kernel{1, 1, 1};
  Spatial stride{1, 1, 1};
  Spatial dilation{1, 1, 1};
  Spatial pad_before{0, 0, 0};
  Spatial pad_after{0, 0, 0};

  bool operator==(const Window&) const = default;
};

/// A convolution in one, two or three dimensions, or a matrix product with constant weights.
///
/// On codes, the epilogue's Source is the exact INT32 sum of (x - input_zero_point) * (w - its zero
/// point) over the taps inside the input, rounded to the nearest float. On floats, it is the sum of
/// x * w, accumulated in FP32 in any order; tensor cores keep fewer bits of a sum of 8-bit floats.
/// Bias and scales are the epilogue's work.
struct Convolution {
  Window window;
  std::int64_t groups = 1;

  /// What the input is multiplied as: i8, u8, an 8-bit float, f16, bf16 or f32.
  DType operand_type = DType::f32;
  std::int32_t input_zero_point = 0;
  /// In its place, one for each channel, where those differ. See takes_channel_zero_points().
  std::vector<std::int32_t> channel_zero_points;
  bool allow_tf32 = false;

  /// Filters x depth x height x width x channels per group; i8 or u8 on codes, else operand_type.
  Tensor weights;
  /// One per filter, or empty when all are zero.
  std::vector<std::int32_t> weight_zero_points;

  std::int64_t filters() const { return weights.shape().front(); }
  std::int64_t channels_per_group() const { return weights.shape().back(); }
};

/// So many products of codes add up exactly in FP32, which depthwise kernels may sum in.
constexpr std::int64_t kMostExactTaps = (1 << 24) / (255 * 255);

/// Only depthwise kernels do. The weights must be set.
inline bool takes_channel_zero_points(const Convolution& conv) {
  return conv.groups == conv.filters() && conv.channels_per_group() == 1 &&
         volume(conv.window.kernel) <= kMostExactTaps;
}

inline std::int32_t zero_point_of(const Convolution& conv, std::int64_t channel) {
  return conv.channel_zero_points.empty() ? conv.input_zero_point
                                          : conv.channel_zero_points[channel];
}

/// Whether real zero is all zero bits in every channel of the input.
inline bool pads_with_zeros(const Convolution& conv) {
  return conv.input_zero_point == 0 && conv.channel_zero_points.empty();
}

/// Whether it has no depth, as in 1D and 2D.
inline bool is_flat(const Window& window) {
  return window.input[0] == 1 && window.output[0] == 1 && window.kernel[0] == 1 &&
         window.pad_before[0] == 0;
}

inline bool is_depthwise(const Convolution& conv) {
  return conv.groups > 1 && conv.channels_per_group() == 1;
}

/// Whether it multiplies each pixel by one matrix: 1x1, with no groups, stride or padding.
inline bool is_per_pixel(const Convolution& conv) {
  const Window& window = conv.window;
  return conv.groups == 1 && volume(window.kernel) == 1 && window.output == window.input &&
         window.pad_before == Spatial{0, 0, 0} && window.pad_after == Spatial{0, 0, 0};
}

/// Source is the largest element under the window, or the sum of (x - zero_point) divided in FP32
/// by the number of taps counted, or by 1 if there are none. The sum of codes is exact.
struct Pooling {
  enum class Kind : std::uint8_t { max, average };

  Kind kind = Kind::max;
  Window window;
  std::int32_t zero_point = 0;  ///< Averages only.
  bool count_padding = false;   ///< Whether an average counts taps in the padding, as zeros.
  /// Whether the input is that of PartialSums: integers, whose sum is exact too.
  bool reads_sums = false;
};

/// Whether it averages each channel over the whole input.
inline bool is_global_average(const Pooling& pool) {
  const Window& window = pool.window;
  return pool.kind == Pooling::Kind::average && window.kernel == window.input &&
         volume(window.output) == 1 && volume(window.dilation) == 1 &&
         window.pad_before == Spatial{0, 0, 0};
}

/// Source is the input's element. Serves copies, conversions and operators left unfused.
struct Pointwise {};

/// Adds up the input's codes over some parts of each channel, and skips the epilogue. The output
/// has the sums as the f32 pixels of one row, and its `value` names the codes. No back end runs
/// this as a layer of its own.
struct PartialSums {};

using Operation =
    std::variant<Convolution, Pooling, PartialSums, Pointwise, Resampling, Reduction, Ranking,
                 Gather, MatrixProduct, Integers, Scatter, CumSum, Positions, Suppress, GridSample,
                 PoolRegions, Custom, Attention, FitFrame, WeightedSamples, LinearAttention>;

/// Whether it only stores its results, so that no node can join its epilogue.
inline bool has_no_epilogue(const Operation& operation) {
  return std::holds_alternative<Integers>(operation) ||
         std::holds_alternative<Scatter>(operation) || std::holds_alternative<CumSum>(operation) ||
         std::holds_alternative<Positions>(operation) ||
         std::holds_alternative<Suppress>(operation) || std::holds_alternative<Custom>(operation);
}

/// One operation and its epilogue. Views are floats, quantized or, but for convolutions, i32 or
/// i64; none is empty. All have the same batch extent. Operands and outputs have the same extents
/// throughout, but for an operation's own operands.
struct Stage {
  std::string name;
  std::string head;                ///< The ONNX node that it is named after.
  std::vector<std::string> nodes;  ///< The ONNX nodes that it covers.
  Operation operation;
  View input;
  std::vector<View> operands;
  std::vector<View> outputs;
  Epilogue epilogue;

  /// Null if its operation is another.
  template <class Kind>
  const Kind* as() const {
    return std::get_if<Kind>(&operation);
  }
};

/// Whether it computes some, but not all, of the pixels of a ConvTranspose.
inline bool is_phase(const Stage& stage) { return stage.outputs.front().phase.has_value(); }

/// Whether it is a LayerNormalization of floats over the channels of each pixel.
inline bool standardizes_pixels(const Stage& stage) {
  const auto* rows = stage.as<Reduction>();
  return rows && rows->kind == Reduction::Kind::standardize && rows->axes == AxisSet{false, true} &&
         !is_quantized(stage.input.type);
}

/// Whether its outputs describe parts of each channel. Inside a layer, what a part covers is the
/// back end's choice, so only what the parts add up to is defined.
inline bool gives_parts(const Stage& stage) {
  const auto* rows = stage.as<Reduction>();
  return stage.as<PartialSums>() || (rows && rows->kind == Reduction::Kind::moments);
}

}  // namespace qfuse::plan
