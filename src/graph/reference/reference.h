#pragma once

#include <cstdint>
#include <vector>

#include "graph/infer.h"
#include "graph/window.h"

// The arithmetic of the interpreter.

namespace qfuse::graph::reference {

/// Checks the inputs and computes the result. All elements must be known, except for a ShapeOf.
Tensor evaluate(const Op& op, const Operands& inputs);

// The functions below trust their shapes. They take and give f32, which holds every half and every
// 8-bit code exactly; `shape` is that of the result.

Tensor convolve(const Tensor& x, const Tensor& weights, const Tensor& bias, const Window& window,
                const Shape& shape);

/// `addend` has the shape of the result.
Tensor multiply(const Gemm& gemm, const Tensor& a, const Tensor& b, const Tensor& addend);

enum class Reduction : std::uint8_t { max, mean, mean_with_padding };
Tensor pool(const Tensor& x, const Window& window, Reduction reduction, const Shape& shape);

Tensor broadcast(const Tensor& x, const Shape& shape);

/// A Unary operator; `parameters` are its other inputs.
Tensor map_elements(const Op& op, const Tensor& x, const std::vector<double>& parameters);

/// A Binary operator on tensors of one shape.
Tensor combine_elements(const Op& op, const Tensor& a, const Tensor& b);

struct Statistics {
  Tensor gamma;
  Tensor beta;
  Tensor mean;
  Tensor variance;
};
Tensor normalize(const Tensor& x, const Statistics& statistics, float epsilon);

/// One scale and zero point, or one of each for every index along `axis`.
struct Scaling {
  Tensor scales;
  std::vector<std::int64_t> zero_points;
  std::int64_t axis;
};

/// Gives `type`. A NaN becomes code 0.
Tensor quantize(const Tensor& x, const Scaling& scaling, DType type);

/// Takes i8, u8 or i32.
Tensor dequantize(const Tensor& codes, const Scaling& scaling);

// These take any type.

Tensor gather(const Tensor& data, const std::vector<std::int64_t>& indices, std::size_t axis,
              const Shape& shape);
Tensor transpose(const Tensor& x, const std::vector<std::size_t>& permutation, const Shape& shape);
Tensor concatenate(const std::vector<Tensor>& parts, std::size_t axis, const Shape& shape);

}  // namespace qfuse::graph::reference
