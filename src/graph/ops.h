#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "qfuse/tensor.h"

// The operators, with the meaning and the order of inputs that the newest ONNX gives them. Optional
// inputs that are absent are left off the end; one before a later input is a constant without
// elements. A node has one result, so an ONNX node with several becomes a node for each.
//
// To add one: describe it here, then follow the compiler's errors to graph/infer_type.cpp,
// graph/infer_shape.cpp and graph/reference/evaluate.cpp. Its attributes go in onnx/operators.cpp.
// One that is a composition of these only needs an entry in onnx/compositions.cpp.

namespace qfuse::graph {

struct Signature {
  std::string_view name;  ///< In ONNX.
  std::size_t fewest_inputs = 1;
  std::size_t most_inputs = 1;
  /// Inputs from this one on are parameters: they must not depend on the elements of model inputs.
  std::size_t first_parameter = 1;
};

enum class AutoPad : std::uint8_t { none, same_upper, same_lower, valid };

/// As the model states them: an empty list means the default. See window_of() for the result.
struct WindowAttributes {
  std::vector<std::int64_t> kernel;
  std::vector<std::int64_t> strides;
  std::vector<std::int64_t> dilations;
  std::vector<std::int64_t> pads;  ///< Before each axis, then after each axis.
  AutoPad auto_pad = AutoPad::none;
  bool ceil_mode = false;  ///< Pools only.
};

/// x, weights [filters, channels per group, kernel...], optional bias [filters].
struct Conv {
  static constexpr Signature kSignature{"Conv", 2, 3};
  WindowAttributes window;
  std::int64_t groups = 1;
};

/// x, weights [channels, filters per group, kernel...], optional bias [filters].
struct ConvTranspose {
  static constexpr Signature kSignature{"ConvTranspose", 2, 3};
  WindowAttributes window;
  std::int64_t groups = 1;
  std::vector<std::int64_t> output_padding;
  std::vector<std::int64_t> output_shape;  ///< If given, it decides the pads.
};

/// alpha * A * B + beta * C. The optional C broadcasts to the result.
struct Gemm {
  static constexpr Signature kSignature{"Gemm", 2, 3};
  float alpha = 1;
  float beta = 1;
  bool transpose_a = false;
  bool transpose_b = false;
};

/// x [..., K] times weights, which are [K, N] after passes::optimize().
struct MatMul {
  static constexpr Signature kSignature{"MatMul", 2, 2};
};

/// Any other MatMul, as NumPy's: a [..., M, K] times b [..., K, N], whose leading axes broadcast.
/// A side of rank 1 is a vector.
struct MatrixProduct {
  static constexpr Signature kSignature{"MatMul", 2, 2, 2};
};

/// x, gamma, beta, mean, variance.
struct BatchNorm {
  static constexpr Signature kSignature{"BatchNormalization", 5, 5};
  float epsilon = 1e-5F;
};

/// x, gamma, optional beta: (x - mean) / sqrt(variance + epsilon) * gamma + beta, with the
/// statistics of each run of consecutive elements. See normalized_run().
struct Normalize {
  enum class Kind : std::uint8_t {
    layer,     ///< A run is the axes from `axis` on. Gamma and beta broadcast to x.
    group,     ///< A run is one of a sample's `groups`. Gamma and beta are [channels].
    instance,  ///< A run is one channel of a sample. Gamma and beta are [channels].
  };
  static constexpr std::array kSignatures{Signature{"LayerNormalization", 2, 3},
                                          Signature{"GroupNormalization", 3, 3},
                                          Signature{"InstanceNormalization", 3, 3}};
  Kind kind = Kind::layer;
  float epsilon = 1e-5F;
  std::int64_t axis = -1;
  std::int64_t groups = 1;
};

struct Softmax {
  enum class Kind : std::uint8_t { plain, log };
  static constexpr std::array kSignatures{Signature{"Softmax"}, Signature{"LogSoftmax"}};
  Kind kind = Kind::plain;
  std::int64_t axis = -1;
};

struct Relu {
  static constexpr Signature kSignature{"Relu"};
};

/// x, optional lowest, optional highest: one element each. The importer fills a gap with -infinity.
struct Clip {
  static constexpr Signature kSignature{"Clip", 1, 3};
};

struct LeakyRelu {
  static constexpr Signature kSignature{"LeakyRelu"};
  float alpha = 0.01F;
};

/// x, slopes that broadcast to x.
struct PRelu {
  static constexpr Signature kSignature{"PRelu", 2, 2, 2};
};

struct Sigmoid {
  static constexpr Signature kSignature{"Sigmoid"};
};

struct Tanh {
  static constexpr Signature kSignature{"Tanh"};
};

/// clamp(alpha * x + beta, 0, 1).
struct HardSigmoid {
  static constexpr Signature kSignature{"HardSigmoid"};
  float alpha = 0.2F;
  float beta = 0.5F;
};

/// x * clamp(x / 6 + 1 / 2, 0, 1).
struct HardSwish {
  static constexpr Signature kSignature{"HardSwish"};
};

/// x * sigmoid(alpha * x).
struct Swish {
  static constexpr Signature kSignature{"Swish"};
  float alpha = 1;
};

struct Gelu {
  static constexpr Signature kSignature{"Gelu"};
  enum class Approximation : std::uint8_t { none, tanh };
  Approximation approximation = Approximation::none;
};

struct Erf {
  static constexpr Signature kSignature{"Erf"};
};

struct Softplus {
  static constexpr Signature kSignature{"Softplus"};
};

/// x * tanh(softplus(x)).
struct Mish {
  static constexpr Signature kSignature{"Mish"};
};

/// x, an exponent of one element. Any other power is a Combine.
struct Pow {
  static constexpr Signature kSignature{"Pow", 2, 2};
};

/// The functions of one element that are not activations. The result has the type of x.
struct Math {
  /// `round` takes a tie to the even side.
  enum class Kind : std::uint8_t {
    abs,
    exp,
    log,
    sqrt,
    floor,
    ceil,
    round,
    sign,
    sin,
    cos,
    negation
  };
  static constexpr std::array kSignatures{Signature{"Abs"},   Signature{"Exp"},   Signature{"Log"},
                                          Signature{"Sqrt"},  Signature{"Floor"}, Signature{"Ceil"},
                                          Signature{"Round"}, Signature{"Sign"},  Signature{"Sin"},
                                          Signature{"Cos"},   Signature{"Not"}};
  Kind kind = Kind::abs;
};

/// The functions of two elements besides the four below. Both sides broadcast.
struct Combine {
  enum class Kind : std::uint8_t {
    min,
    max,
    pow,   ///< The exponent may have another type.
    mod,   ///< The result has the sign of the divisor.
    fmod,  ///< The result has the sign of the dividend.
    // These give booleans.
    equal,
    less,
    less_or_equal,
    greater,
    greater_or_equal,
    both,
    either,
    only_one,
  };
  static constexpr std::array kSignatures{
      Signature{"Min", 2, 2, 2},     Signature{"Max", 2, 2, 2},
      Signature{"Pow", 2, 2, 2},     Signature{"Mod", 2, 2, 2},
      Signature{"Mod", 2, 2, 2},     Signature{"Equal", 2, 2, 2},
      Signature{"Less", 2, 2, 2},    Signature{"LessOrEqual", 2, 2, 2},
      Signature{"Greater", 2, 2, 2}, Signature{"GreaterOrEqual", 2, 2, 2},
      Signature{"And", 2, 2, 2},     Signature{"Or", 2, 2, 2},
      Signature{"Xor", 2, 2, 2}};
  Kind kind = Kind::min;
};

/// condition, the result where it holds, the result elsewhere. All three broadcast.
struct Where {
  static constexpr Signature kSignature{"Where", 3, 3, 3};
};

// These four broadcast both ways. Integers wrap around, and a Div of them truncates.

struct Add {
  static constexpr Signature kSignature{"Add", 2, 2, 2};
};

struct Sub {
  static constexpr Signature kSignature{"Sub", 2, 2, 2};
};

struct Mul {
  static constexpr Signature kSignature{"Mul", 2, 2, 2};
};

struct Div {
  static constexpr Signature kSignature{"Div", 2, 2, 2};
};

/// On floats or codes. Every window holds at least one element of the input.
struct MaxPool {
  static constexpr Signature kSignature{"MaxPool"};
  WindowAttributes window;
};

struct AveragePool {
  static constexpr Signature kSignature{"AveragePool"};
  WindowAttributes window;
  /// Taps that ceil_mode puts beyond the padding never count.
  bool count_padding = false;
};

struct GlobalAveragePool {
  static constexpr Signature kSignature{"GlobalAveragePool"};
};

struct GlobalMaxPool {
  static constexpr Signature kSignature{"GlobalMaxPool"};
};

/// x, axes: the form of a Reduce that is a pool. Only over exactly the spatial axes, with the
/// channels before or after them.
struct ReduceMean {
  static constexpr Signature kSignature{"ReduceMean", 2, 2};
  bool keep_dims = true;
};

/// x, optional axes. See reduced_axes().
struct Reduce {
  enum class Kind : std::uint8_t {
    sum,
    mean,
    max,
    min,
    product,
    l1,
    l2,
    log_sum,
    log_sum_exp,
    sum_square
  };
  static constexpr std::array kSignatures{
      Signature{"ReduceSum", 1, 2},       Signature{"ReduceMean", 1, 2},
      Signature{"ReduceMax", 1, 2},       Signature{"ReduceMin", 1, 2},
      Signature{"ReduceProd", 1, 2},      Signature{"ReduceL1", 1, 2},
      Signature{"ReduceL2", 1, 2},        Signature{"ReduceLogSum", 1, 2},
      Signature{"ReduceLogSumExp", 1, 2}, Signature{"ReduceSumSquare", 1, 2}};
  Kind kind = Kind::sum;
  bool keep_dims = true;
  bool no_axes_mean_none = false;  ///< Otherwise they mean all.
};

/// The i64 index of the largest or smallest element along an axis.
struct ArgExtreme {
  enum class Kind : std::uint8_t { max, min };
  static constexpr std::array kSignatures{Signature{"ArgMax"}, Signature{"ArgMin"}};
  Kind kind = Kind::max;
  std::int64_t axis = 0;
  bool keep_dims = true;
  bool last_of_equals = false;
};

/// x, k. Always sorted; of equal elements the earlier comes first.
struct TopK {
  static constexpr Signature kSignature{"TopK", 2, 2};
  std::int64_t axis = -1;
  bool largest = true;
  bool gives_indices = false;  ///< ONNX's second result, of type i64, and not the elements.
};

struct Flatten {
  static constexpr Signature kSignature{"Flatten"};
  std::int64_t axis = 1;
};

/// x, shape.
struct Reshape {
  static constexpr Signature kSignature{"Reshape", 2, 2};
  bool allow_zero = false;
};

/// x, optional axes.
struct Squeeze {
  static constexpr Signature kSignature{"Squeeze", 1, 2};
};

/// x, axes.
struct Unsqueeze {
  static constexpr Signature kSignature{"Unsqueeze", 2, 2};
};

/// Axis i of the result is axis permutation[i] of the input. See permutation_of().
struct Transpose {
  static constexpr Signature kSignature{"Transpose"};
  std::vector<std::int64_t> permutation;  ///< If empty, the axes are reversed.
};

/// Also what Dropout is imported as.
struct Identity {
  static constexpr Signature kSignature{"Identity"};
};

/// Floats truncate to integers, integers wrap around, and whatever is not zero is true.
struct Cast {
  static constexpr Signature kSignature{"Cast"};
  DType to = DType::f32;
};

/// x, scale, optional zero point. See quantization_of() for the parameters in one form.
struct Quantize {
  static constexpr Signature kSignature{"QuantizeLinear", 2, 3};
  std::int64_t axis = 1;
  std::optional<DType> output_type;  ///< If absent, the zero point's type, else u8.
  bool saturate = true;  ///< Otherwise an 8-bit float overflows to infinity, or E4M3 to NaN.
  DType precision = DType::f32;  ///< Of x / scale: both sides and the quotient are rounded to it.
};

/// codes, scale, optional zero point.
struct Dequantize {
  static constexpr Signature kSignature{"DequantizeLinear", 2, 3};
  std::int64_t axis = 1;
  std::optional<DType> output_type;  ///< If absent, the scale's type.
};

// These pick and arrange elements of any type. graph/movement.h resolves their parameters.

struct Concat {
  static constexpr Signature kSignature{"Concat", 1, SIZE_MAX, SIZE_MAX};
  std::int64_t axis = 0;
};

/// x, starts, ends, optional axes, optional steps.
struct Slice {
  static constexpr Signature kSignature{"Slice", 3, 5};
};

/// x, pads, optional value, optional axes.
struct Pad {
  static constexpr Signature kSignature{"Pad", 2, 4};
  enum class Mode : std::uint8_t { constant, reflect, edge, wrap };
  Mode mode = Mode::constant;
};

/// x, region, scales, optional sizes. Takes floats and, with Mode::nearest, any type.
struct Resize {
  static constexpr Signature kSignature{"Resize", 3, 4};
  enum class Mode : std::uint8_t { nearest, linear, cubic };
  enum class Coordinates : std::uint8_t {
    half_pixel,
    half_pixel_symmetric,
    pytorch_half_pixel,
    align_corners,
    asymmetric,
    tf_half_pixel_for_nn,
    tf_crop_and_resize,
  };
  enum class Rounding : std::uint8_t { round_prefer_floor, round_prefer_ceil, floor, ceil };
  enum class Aspect : std::uint8_t { stretch, not_larger, not_smaller };
  Mode mode = Mode::nearest;
  Coordinates coordinates = Coordinates::half_pixel;
  Rounding rounding = Rounding::round_prefer_floor;
  Aspect aspect = Aspect::stretch;
  std::vector<std::int64_t> axes;  ///< If empty, all.
  bool antialias = false;
  bool exclude_outside = false;
  float cubic_coefficient = -0.75F;
  float extrapolation = 0;
};

/// data, indices. A negative index counts from the end.
struct Gather {
  static constexpr Signature kSignature{"Gather", 2, 2, 2};
  std::int64_t axis = 0;
};

/// x, a shape with which it broadcasts.
struct Expand {
  static constexpr Signature kSignature{"Expand", 2, 2};
};

/// x, repeats.
struct Tile {
  static constexpr Signature kSignature{"Tile", 2, 2};
};

// None of the rest is left after passes::optimize().

/// x, optional lengths: one result of ONNX's Split. It becomes a Slice.
struct Split {
  static constexpr Signature kSignature{"Split", 1, 2};
  std::int64_t axis = 0;
  std::int64_t part = 0;
  std::int64_t parts = 1;
};

/// Trades channels for square blocks of pixels, or back. It becomes a Transpose between reshapes.
struct MoveBlocks {
  enum class Kind : std::uint8_t { to_space, to_depth };
  static constexpr std::array kSignatures{Signature{"DepthToSpace"}, Signature{"SpaceToDepth"}};
  /// Whether a block's position is the slow part of a channel's number (DCR) or the fast (CRD).
  enum class Order : std::uint8_t { block_first, channel_first };
  Kind kind = Kind::to_space;
  std::int64_t size = 1;
  Order order = Order::block_first;
};

/// ONNX's second result of a MaxPool: where in all of x the first maximum of each window lies. It
/// becomes an ArgMax between Gathers.
struct MaxPoolIndices {
  static constexpr Signature kSignature{"MaxPool"};
  WindowAttributes window;
  bool column_major = false;  ///< Of the spatial axes.
};

/// x, w, and optional zero points of both: the exact i32 sums of products of codes. It becomes
/// Conv or MatMul nodes whose sums FP32 holds exactly.
struct IntegerProduct {
  enum class Kind : std::uint8_t { conv, matmul };
  static constexpr std::array kSignatures{Signature{"ConvInteger", 2, 4, 4},
                                          Signature{"MatMulInteger", 2, 4, 4}};
  Kind kind = Kind::conv;
  Conv conv;
};

struct ShapeOf {
  static constexpr Signature kSignature{"Shape"};
  std::int64_t start = 0;
  std::int64_t end = INT64_MAX;
};

/// start, limit, step.
struct Range {
  static constexpr Signature kSignature{"Range", 3, 3, 0};
};

using Op =
    std::variant<Conv, ConvTranspose, Gemm, MatMul, MatrixProduct, BatchNorm, Normalize, Softmax,
                 Relu, Clip, LeakyRelu, PRelu, Sigmoid, Tanh, HardSigmoid, HardSwish, Swish, Gelu,
                 Erf, Softplus, Mish, Pow, Math, Combine, Where, Add, Sub, Mul, Div, MaxPool,
                 AveragePool, GlobalAveragePool, GlobalMaxPool, ReduceMean, Reduce, ArgExtreme,
                 TopK, Flatten, Reshape, Squeeze, Unsqueeze, Transpose, Identity, Cast, Quantize,
                 Dequantize, Concat, Slice, Pad, Resize, Gather, Expand, Tile, Split, MoveBlocks,
                 MaxPoolIndices, IntegerProduct, ShapeOf, Range>;

const Signature& signature(const Op& op);

template <class... Kinds>
bool is(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

template <class Kind, class... Kinds>
concept OneOf = (std::is_same_v<Kind, Kinds> || ...);

/// An activation: a function of each element of input 0. Any other input is a parameter of one
/// element.
template <class Kind>
concept Unary = OneOf<Kind, Relu, Clip, LeakyRelu, Sigmoid, Tanh, HardSigmoid, HardSwish, Swish,
                      Gelu, Erf, Softplus, Mish, Pow>;

/// A function of the elements of two inputs, which broadcast to the result.
template <class Kind>
concept Binary = OneOf<Kind, Add, Sub, Mul, Div, PRelu>;

bool is_unary(const Op& op);
bool is_binary(const Op& op);

/// Whether the result is input 0, element for element, under a shape that may differ.
inline bool is_reshape(const Op& op) {
  return is<Flatten, Reshape, Squeeze, Unsqueeze, Identity>(op);
}

/// Whether input 1 is a tensor of weights.
inline bool has_weights(const Op& op) { return is<Conv, ConvTranspose, Gemm, MatMul>(op); }

}  // namespace qfuse::graph
