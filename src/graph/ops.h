#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "qfuse/tensor.h"

// The operators, with the meaning and the order of inputs that the newest ONNX gives them. Optional
// inputs that are absent are left off the end.
//
// To add one: describe it here, then follow the compiler's errors to graph/infer_type.cpp,
// graph/infer_shape.cpp and graph/reference/evaluate.cpp. Its attributes go in onnx/operators.cpp.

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

/// alpha * A * B + beta * C. The optional C broadcasts to the result.
struct Gemm {
  static constexpr Signature kSignature{"Gemm", 2, 3};
  float alpha = 1;
  float beta = 1;
  bool transpose_a = false;
  bool transpose_b = false;
};

/// x [..., K] times weights [K, N].
struct MatMul {
  static constexpr Signature kSignature{"MatMul", 2, 2};
};

/// x, gamma, beta, mean, variance.
struct BatchNorm {
  static constexpr Signature kSignature{"BatchNormalization", 5, 5};
  float epsilon = 1e-5F;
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

/// x, an exponent of one element.
struct Pow {
  static constexpr Signature kSignature{"Pow", 2, 2};
};

// These four broadcast both ways.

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

/// x, axes. Only over exactly the spatial axes, with the channels before or after them.
struct ReduceMean {
  static constexpr Signature kSignature{"ReduceMean", 2, 2};
  bool keep_dims = true;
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

/// At run time, between f32 and f16.
struct Cast {
  static constexpr Signature kSignature{"Cast"};
  DType to = DType::f32;
};

/// x, scale, optional zero point. See quantization_of() for the parameters in one form.
struct Quantize {
  static constexpr Signature kSignature{"QuantizeLinear", 2, 3};
  std::int64_t axis = 1;
  std::optional<DType> output_type;  ///< If absent, the zero point's type, else u8.
};

/// codes, scale, optional zero point.
struct Dequantize {
  static constexpr Signature kSignature{"DequantizeLinear", 2, 3};
  std::int64_t axis = 1;
  std::optional<DType> output_type;  ///< If absent, the scale's type.
};

// Shape arithmetic. None of it is left after passes::optimize().

struct ShapeOf {
  static constexpr Signature kSignature{"Shape"};
  std::int64_t start = 0;
  std::int64_t end = INT64_MAX;
};

/// data, indices.
struct Gather {
  static constexpr Signature kSignature{"Gather", 2, 2, 0};
  std::int64_t axis = 0;
};

struct Concat {
  static constexpr Signature kSignature{"Concat", 1, SIZE_MAX, 0};
  std::int64_t axis = 0;
};

using Op = std::variant<Conv, Gemm, MatMul, BatchNorm, Relu, Clip, LeakyRelu, PRelu, Sigmoid, Tanh,
                        HardSigmoid, HardSwish, Swish, Gelu, Erf, Softplus, Mish, Pow, Add, Sub,
                        Mul, Div, MaxPool, AveragePool, GlobalAveragePool, GlobalMaxPool,
                        ReduceMean, Flatten, Reshape, Squeeze, Unsqueeze, Transpose, Identity, Cast,
                        Quantize, Dequantize, ShapeOf, Gather, Concat>;

inline const Signature& signature(const Op& op) {
  return std::visit([]<class Kind>(const Kind&) -> const Signature& { return Kind::kSignature; },
                    op);
}

template <class... Kinds>
bool is(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

template <class Kind, class... Kinds>
concept OneOf = (std::is_same_v<Kind, Kinds> || ...);

/// A function of each element of input 0. Any other input is a parameter of one element.
template <class Kind>
concept Unary = OneOf<Kind, Relu, Clip, LeakyRelu, Sigmoid, Tanh, HardSigmoid, HardSwish, Swish,
                      Gelu, Erf, Softplus, Mish, Pow>;

/// A function of the elements of two inputs, which broadcast to the result.
template <class Kind>
concept Binary = OneOf<Kind, Add, Sub, Mul, Div, PRelu>;

inline bool is_unary(const Op& op) {
  return std::visit([]<class Kind>(const Kind&) { return Unary<Kind>; }, op);
}

inline bool is_binary(const Op& op) {
  return std::visit([]<class Kind>(const Kind&) { return Binary<Kind>; }, op);
}

/// Whether the result is input 0, element for element, under a shape that may differ.
inline bool is_reshape(const Op& op) {
  return is<Flatten, Reshape, Squeeze, Unsqueeze, Identity>(op);
}

/// Whether input 1 is a tensor of weights.
inline bool has_weights(const Op& op) { return is<Conv, Gemm, MatMul>(op); }

}  // namespace qfuse::graph
