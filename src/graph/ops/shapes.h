#pragma once

#include <cstdint>
#include <optional>

#include "graph/ops/definition.h"

// Operators that change a shape, or compute with one.

namespace qfuse::graph {

struct Flatten {
  static constexpr Signature kSignature{"Flatten"};
  std::int64_t axis = 1;

  void attributes(auto& access) { access("axis", axis); }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x, shape.
struct Reshape {
  static constexpr Signature kSignature{"Reshape", 2, 2};
  bool allow_zero = false;

  void attributes(auto& access) { access("allowzero", allow_zero); }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x, optional axes.
struct Squeeze {
  static constexpr Signature kSignature{"Squeeze", 1, 2};

  void attributes(auto& access) { access.old_input("axes"); }
  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// x, axes.
struct Unsqueeze {
  static constexpr Signature kSignature{"Unsqueeze", 2, 2};

  void attributes(auto& access) { access.old_input("axes"); }
  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// Also what Dropout is imported as.
struct Identity {
  static constexpr Signature kSignature{"Identity"};

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

struct ShapeOf {
  static constexpr Signature kSignature{"Shape"};
  std::int64_t start = 0;
  std::int64_t end = INT64_MAX;

  void attributes(auto& access) {
    access("start", start);
    access("end", end);
  }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// start, limit, step.
struct Range {
  static constexpr Signature kSignature{"Range", 3, 3, 0};

  void attributes(auto& access) { access.ignore("stash_type"); }
  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

}  // namespace qfuse::graph
