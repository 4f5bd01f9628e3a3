#pragma once

#include "graph/ops/definition.h"
#include "graph/ops/window_attributes.h"

// Pools.

namespace qfuse::graph {

/// On floats or codes. Every window holds at least one element of the input.
struct MaxPool {
  static constexpr Signature kSignature{"MaxPool"};
  WindowAttributes window;

  void attributes(auto& access) {
    window.pool_attributes(access);
    access.ignore("storage_order");
  }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// ONNX's second result of a MaxPool: where in all of x the first maximum of each window lies. It
/// becomes an ArgMax between Gathers.
struct MaxPoolIndices {
  static constexpr Signature kSignature{"MaxPool"};
  WindowAttributes window;
  bool column_major = false;  ///< Of the spatial axes.

  void attributes(auto& access) {
    window.pool_attributes(access);
    access("storage_order", column_major);
  }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& in);
};

struct AveragePool {
  static constexpr Signature kSignature{"AveragePool"};
  WindowAttributes window;
  /// Taps that ceil_mode puts beyond the padding never count.
  bool count_padding = false;

  void attributes(auto& access) {
    window.pool_attributes(access);
    access("count_include_pad", count_padding);
  }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

struct GlobalAveragePool {
  static constexpr Signature kSignature{"GlobalAveragePool"};

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

struct GlobalMaxPool {
  static constexpr Signature kSignature{"GlobalMaxPool"};

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x, axes: the form of a Reduce that is a pool. Only over exactly the spatial axes, with the
/// channels before or after them.
struct ReduceMean {
  static constexpr Signature kSignature{"ReduceMean", 2, 2};
  bool keep_dims = true;

  void attributes(auto& access) { access("keepdims", keep_dims); }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

}  // namespace qfuse::graph
