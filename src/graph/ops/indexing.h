#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "graph/ops/definition.h"

// Operators on indices, which only src/expand makes. No file holds one.

namespace qfuse::graph {

/// data, indices of the same rank. Along the other axes they have the data's extent, or 1.
struct GatherElements {
  static constexpr Signature kSignature{"GatherElements", 2, 2, 2};
  std::size_t axis = 0;

  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  bool mixes_samples(const Operands& /*in*/) const { return axis == 0; }
};

/// data, indices that broadcast to the updates, updates. Along the other axes those have the data's
/// extent. They apply in order, but for any whose index is negative or too large.
struct Scatter {
  static constexpr Signature kSignature{"ScatterElements", 3, 3, 3};
  enum class Reduction : std::uint8_t { none, add, mul, max, min };
  std::size_t axis = 0;
  Reduction reduction = Reduction::none;

  /// Whether a type's roundings add up over the updates of one element.
  bool accumulates() const { return reduction == Reduction::add || reduction == Reduction::mul; }
  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  bool mixes_samples(const Operands& /*in*/) const { return axis == 0; }
};

struct CumSum {
  static constexpr Signature kSignature{"CumSum"};
  std::size_t axis = 0;
  bool exclusive = false;
  bool reverse = false;

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  bool mixes_samples(const Operands& /*in*/) const { return axis == 0; }
};

/// Takes the CumSum of a list of flags. Gives the places of the first `length` that are set, and
/// then zeros.
struct Positions {
  static constexpr Signature kSignature{"Positions"};
  std::int64_t length = 0;

  static DType infer_type(const Operands& in);
  Shape infer_shape(const Operands& in) const;
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return true; }
};

/// Three sides of integers, which broadcast. A run that meets a wrong one fails with `message`.
struct Check {
  static constexpr Signature kSignature{"Check", 3, 3, 3};
  enum class Rule : std::uint8_t {
    range,  ///< x, least, most. Gives x.
    /// index, extent, whether it counts. Gives the index from the start, or 0 if it does not count.
    index,
    place,  ///< The same, with -1 in place of that 0.
  };
  Rule rule = Rule::range;
  std::string message;
  bool gives_int32 = false;  ///< Otherwise it keeps the type.

  DType infer_type(const Operands& in) const;
  static Shape infer_shape(const Operands& in);
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// A Cast between float32 and a float64 port, which no pass may move.
struct CastPort {
  static constexpr Signature kSignature{"Cast"};
  DType to = DType::f32;

  DType infer_type(const Operands& in) const;
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

}  // namespace qfuse::graph
