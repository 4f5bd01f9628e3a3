#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace qfuse::graph {

/// real = (code - zero_point) * scale.
struct Quantization {
  DType code_type = DType::i8;  ///< See is_quantized(); for a Dequantize, also i32.
  DType real_type = DType::f32;
  std::optional<std::size_t> axis;        ///< Absent when there is one scale for the whole tensor.
  std::vector<float> scales;              ///< Finite. A Quantize's are not zero.
  std::vector<std::int32_t> zero_points;  ///< As many as scales. 0 for 8-bit floats.
  bool saturates = true;                  ///< Only a Quantize to 8-bit floats may not.
  DType precision = DType::f32;           ///< See Quantize. The scales are rounded to it.

  bool per_tensor() const { return !axis; }
  auto operator<=>(const Quantization&) const = default;
};

/// The parameters of a Quantize or Dequantize node. The graph must have shapes, and the scale and
/// zero point must be constants, as they are after passes::optimize(). Throws Error for a bad
/// scale.
Quantization quantization_of(const Graph& graph, NodeId node);

/// Only its scales.
std::vector<float> scales_of(const Graph& graph, NodeId node);

}  // namespace qfuse::graph
