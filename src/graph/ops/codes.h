#pragma once

#include <cstdint>
#include <optional>

#include "graph/ops/definition.h"

// Conversions between floats and codes.

namespace qfuse::graph {

/// x, scale, optional zero point. See quantization_of() for the parameters in one form.
struct Quantize {
  static constexpr Signature kSignature{"QuantizeLinear", 2, 3};
  std::int64_t axis = 1;
  std::optional<DType> output_type;  ///< If absent, the zero point's type, else u8.
  bool saturate = true;  ///< Otherwise an 8-bit float overflows to infinity, or E4M3 to NaN.
  DType precision = DType::f32;  ///< Of x / scale: both sides and the quotient are rounded to it.

  void attributes(auto& access) {
    access("axis", axis);
    access("output_dtype", output_type);
    access.only("block_size", {0});
    access("saturate", saturate);
    // The default depends on the scale, so the exporter decides whether to state FP32.
    std::optional<DType> stated;
    if (precision != DType::f32) stated = precision;
    access("precision", stated);
    precision = stated.value_or(DType::f32);
  }
  DType infer_type(const Operands& in) const;
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

/// codes, scale, optional zero point.
struct Dequantize {
  static constexpr Signature kSignature{"DequantizeLinear", 2, 3};
  std::int64_t axis = 1;
  std::optional<DType> output_type;  ///< If absent, the scale's type.

  void attributes(auto& access) {
    access("axis", axis);
    access("output_dtype", output_type);
    access.only("block_size", {0});
  }
  DType infer_type(const Operands& in) const;
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return false; }
};

}  // namespace qfuse::graph
