#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "graph/ops/definition.h"
#include "graph/ops/window_attributes.h"

// Convolutions and matrix products.

namespace qfuse::graph {

/// x, weights [filters, channels per group, kernel...], optional bias [filters].
struct Conv {
  static constexpr Signature kSignature{"Conv", 2, 3};
  WindowAttributes window;
  std::int64_t groups = 1;

  void attributes(auto& access) {
    window.attributes(access);
    access("group", groups);
  }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x, weights [channels, filters per group, kernel...], optional bias [filters].
struct ConvTranspose {
  static constexpr Signature kSignature{"ConvTranspose", 2, 3};
  WindowAttributes window;
  std::int64_t groups = 1;
  std::vector<std::int64_t> output_padding;
  std::vector<std::int64_t> output_shape;  ///< If given, it decides the pads.

  void attributes(auto& access) {
    window.attributes(access);
    access("group", groups);
    access("output_padding", output_padding);
    access("output_shape", output_shape);
  }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// alpha * A * B + beta * C. The optional C broadcasts to the result.
struct Gemm {
  static constexpr Signature kSignature{"Gemm", 2, 3};
  float alpha = 1;
  float beta = 1;
  bool transpose_a = false;
  bool transpose_b = false;

  void attributes(auto& access) {
    access("alpha", alpha);
    access("beta", beta);
    access("transA", transpose_a);
    access("transB", transpose_b);
  }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x [..., K] times weights, which are [K, N] after passes::optimize().
struct MatMul {
  static constexpr Signature kSignature{"MatMul", 2, 2};

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// Any other MatMul, as NumPy's: a [..., M, K] times b [..., K, N], whose leading axes broadcast.
/// A side of rank 1 is a vector.
struct MatrixProduct {
  static constexpr Signature kSignature{"MatMul", 2, 2, 2};

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// Softmax(scale * q k' + bias) v, for q [..., queries, D], k [..., keys, D], v [..., keys, E] and
/// an optional bias [..., queries, keys]. All have one rank, and broadcast. Only a pass makes it.
struct Attention {
  static constexpr Signature kSignature{"Attention", 3, 4, 4};
  /// Of D and E. A GPU keeps a row of each in registers.
  static constexpr std::int64_t kLargestHead = 256;
  /// Of the leading axes. A view has no more.
  static constexpr std::size_t kMostStackAxes = 3;
  DType type = DType::f32;  ///< Of the result. The inputs may be any floats.
  float scale = 1;
  /// Whether a row whose Softmax is NaN, as when a mask hides all its keys, gives zeros.
  bool zeroes_nan_rows = false;

  /// Linear attention weighs the values by q k' over its row's sum, with no scale, bias or Softmax.
  struct Linear {
    static constexpr std::int64_t kLargestHead = 64;
    float epsilon = 0;       ///< Is added to that sum.
    bool rectifies = false;  ///< Whether q and k first pass through a Relu.
  };
  std::optional<Linear> linear;

  DType infer_type(const Operands& in) const;
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x, w, and optional zero points of both: the exact i32 sums of products of codes. It becomes
/// Conv or MatMul nodes whose sums FP32 holds exactly.
struct IntegerProduct {
  enum class Kind : std::uint8_t { conv, matmul };
  static constexpr std::array kSignatures{Signature{"ConvInteger", 2, 4, 4},
                                          Signature{"MatMulInteger", 2, 4, 4}};
  Kind kind = Kind::conv;
  Conv conv;

  void attributes(auto& access) {
    if (kind == IntegerProduct::Kind::conv) conv.attributes(access);
  }
  DType infer_type(const Operands& in) const;
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

}  // namespace qfuse::graph
