#pragma once

#include <array>
#include <cstdint>

#include "graph/ops/definition.h"

// Operators that sum up, or choose from, the elements along some axes.

namespace qfuse::graph {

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

  void attributes(auto& access) {
    access.old_input("axes");
    access("keepdims", keep_dims);
    access("noop_with_empty_axes", no_axes_mean_none);
  }
  DType infer_type(const Operands& in) const;
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// The i64 index of the largest or smallest element along an axis.
struct ArgExtreme {
  enum class Kind : std::uint8_t { max, min };
  static constexpr std::array kSignatures{Signature{"ArgMax"}, Signature{"ArgMin"}};
  Kind kind = Kind::max;
  std::int64_t axis = 0;
  bool keep_dims = true;
  bool last_of_equals = false;

  void attributes(auto& access) {
    access("axis", axis);
    access("keepdims", keep_dims);
    access("select_last_index", last_of_equals);
  }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x, k. Always sorted; of equal elements the earlier comes first.
struct TopK {
  static constexpr Signature kSignature{"TopK", 2, 2};
  std::int64_t axis = -1;
  bool largest = true;
  bool gives_indices = false;  ///< ONNX's second result, of type i64, and not the elements.

  void attributes(auto& access) {
    access("axis", axis);
    access("largest", largest);
    access.ignore("sorted");
  }
  DType infer_type(const Operands& in) const;
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

}  // namespace qfuse::graph
