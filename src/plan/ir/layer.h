#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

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

  // The rest is set only in alternatives that a back end has priced (see Backend::price).

  /// Where Layer::input holds floats of another type than operand_type, the layer converts them:
  /// to 8 bits by Divide{input_scale} and Round, to a half by rounding.
  float input_scale = 1;
  DType input_passes_through = DType::f32;  ///< It is rounded to this before that Divide.
  /// A max-pool over the epilogue's single result. The epilogue then has no operands, and the
  /// layer's output has the pool's size.
  std::optional<Window> max_pool;
  /// The layer has two more outputs after the epilogue's single result: two numbers for each of
  /// some parts of each channel, from which Reduction::Kind::mean_and_gain gets the moments of the
  /// result as it is stored. What a part covers is the back end's choice.
  bool gathers_moments = false;
  /// The epilogue's last result is a Round to i8 or u8, and is not stored. The last output gets the
  /// sums of those codes over some parts of each channel instead, as f32 pixels of one row. What a
  /// part covers is the back end's choice. The view's `value` names the codes.
  bool gathers_sums = false;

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
  /// Whether the input is that of Convolution::gathers_sums: integers, whose sum is exact too.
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

/// A depthwise convolution of Layer::input and the 1x1 convolution after it, with the same results
/// as the two layers. Source is the second one's. Only in alternatives that a back end has priced.
struct Separable {
  Convolution depthwise;
  /// The depthwise layer's epilogue: no operands, one result, stored as pointwise.operand_type.
  Epilogue middle;
  Convolution pointwise;  ///< See is_per_pixel().
};

/// Squeeze and excitation: two matrix products turn the average of each channel of Layer::input
/// into that channel's gate, with the same results as the layers apart. Source is the gate, for
/// every pixel of outputs that may have any size. Only in alternatives that a back end has priced.
///
/// The inner epilogues have no operands and one result, which is stored as the next stage's type.
struct Excitation {
  /// See is_global_average(). Without it, Layer::input holds what `reduce` reads.
  std::optional<Pooling> pool;
  Epilogue pooled{.results = {0}};
  Convolution reduce;  ///< See is_per_pixel(), as for `expand`.
  Epilogue hidden;
  Convolution expand;  ///< Has a filter for each channel of Layer::input.
  Epilogue gate;
  DType gate_type = DType::f32;
};

/// Max-pools of Layer::input with stride 1 and growing windows, which keep its size: output i is
/// the largest element within reaches[i] of each pixel. Every result is Source. Only in
/// alternatives that a back end has priced.
struct Pyramid {
  std::vector<Spatial> reaches;  ///< 0 in depth.
};

/// Convolutions of Layer::input with the same window, groups, operand type and input zero point, in
/// one launch. Layer::parts are these branches, of which none reads another's output. The layer has
/// their operands and outputs in turn, and no epilogue of its own. Only in alternatives that a back
/// end has priced.
struct Parallel {};

/// Convolutions in one launch, with the same results as apart. They are Layer::parts. Each reads
/// Layer::input or an output of an earlier part, and all but the first are is_per_pixel(); if
/// several read Layer::input, so is the first. The layer has their operands in turn, those of their
/// outputs that are needed outside, and no epilogue of its own. A Pointwise layer may come first,
/// as a prologue; then only it reads Layer::input. Only in alternatives that a back end has priced.
struct Chain {};

using Operation =
    std::variant<Convolution, Pooling, Pyramid, Pointwise, Resampling, Separable, Parallel, Chain,
                 Excitation, Reduction, Ranking, Gather, MatrixProduct, Integers>;

/// One kernel launch. Views are floats, quantized or, but for convolutions, i32 or i64; none is
/// empty. The input, operands and outputs have the same batch extent; operands and outputs have the
/// same extents throughout, but for a MatrixProduct or Reduction's own operand, the channels of
/// parallel or chained convolutions, and gathered moments or sums.
struct Layer {
  std::string name;
  std::vector<std::string> nodes;  ///< The ONNX nodes that it covers.
  Operation operation;
  View input;
  std::vector<View> operands;
  std::vector<View> outputs;
  Epilogue epilogue;

  /// The layers that a Separable or an Excitation stands for, which `check` compares it with. Each
  /// but the last has one output, which only the next reads. Back ends ignore them.
  /// For Parallel and Chain, the convolutions themselves: see plan/ir/branches.h.
  std::vector<Layer> parts;
};

}  // namespace qfuse::plan
