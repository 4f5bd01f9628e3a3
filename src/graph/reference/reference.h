#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "graph/infer.h"
#include "graph/movement.h"
#include "graph/window.h"

// The arithmetic of the interpreter.

namespace qfuse::graph::reference {

// These functions trust their shapes. They take and give f32, which holds every half and every
// 8-bit code exactly; `shape` is that of the result.

/// This and multiply() give the type of `bias` or `addend`, which may also be f64.
Tensor convolve(const Tensor& x, const Tensor& weights, const Tensor& bias, const Window& window,
                const Shape& shape);

Tensor convolve_transposed(const Tensor& x, const Tensor& weights, const Tensor& bias,
                           const Window& window, const Shape& shape);

/// `addend` has the shape of the result.
Tensor multiply(const Gemm& gemm, const Tensor& a, const Tensor& b, const Tensor& addend);

enum class Reduction : std::uint8_t { max, mean, mean_with_padding };
Tensor pool(const Tensor& x, const Window& window, Reduction reduction, const Shape& shape);

/// Gives i64. See MaxPoolIndices.
Tensor locate_maxima(const Tensor& x, const Window& window, bool column_major, const Shape& shape);

Tensor sample_grid(const GridSample& op, const Tensor& x, const Tensor& grid, const Shape& shape);
Tensor pool_regions(const PoolRegions& op, const Tensor& x, const Tensor& regions,
                    const Shape& shape);

Tensor fit_frames(const FitFrame& op, const Tensor& frames, const Shape& shape);

/// Gives i64. Each class has its own boxes.
Tensor suppress(const Tensor& scores, const Tensor& boxes, float overlap, std::int64_t limit);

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
  DType precision = DType::f32;  ///< See Quantize.
};

/// Gives `type`. A NaN becomes code 0.
Tensor quantize(const Tensor& x, const Scaling& scaling, DType type);

/// Takes i8, u8 or i32.
Tensor quantize_to_float8(const Tensor& x, const Scaling& scaling, DType type, const Quantize& op);
Tensor dequantize(const Tensor& codes, const Scaling& scaling);

// These take any type.

std::vector<double> doubles_of(const Tensor& x);

/// They convert as a Cast does. from_integers() gives no floats.
Tensor from_doubles(DType type, const Shape& shape, const std::vector<double>& values);
Tensor from_integers(DType type, const Shape& shape, const std::vector<std::int64_t>& values);
Tensor converted(const Tensor& x, DType type);

Tensor map_numbers(const Math& op, const Tensor& x);

/// A Combine, Add, Sub, Mul or Div on tensors of one shape.
Tensor combine_numbers(const Op& op, const Tensor& a, const Tensor& b, DType type);

Tensor combine_bits(const Bitwise& op, const Tensor& a, const Tensor& b);

using Line = std::vector<double>;

/// `map` gives `length` numbers for each line along `axis`.
Tensor map_lines(const Tensor& x, std::size_t axis, std::int64_t length, DType type,
                 const std::function<Line(Line)>& map);

Tensor reduce(Reduce::Kind kind, const Tensor& x, const std::vector<bool>& axes,
              const Shape& shape);
Tensor softmax(const Softmax& op, const Tensor& x);
Tensor find_extreme(const ArgExtreme& op, const Tensor& x);
Tensor top(const TopK& op, const Tensor& x, std::int64_t count);
Tensor accumulate(const CumSum& op, const Tensor& x);
Tensor resize(const Resize& op, Tensor x, const std::vector<ResizeAxis>& axes);

/// Brings each `run` of elements to mean 0 and variance 1. Gives f64.
Tensor standardize(const Tensor& x, std::int64_t run, float epsilon);

/// How many elements a step along `axis` passes.
std::int64_t count_after(const Shape& shape, std::size_t axis);

/// Index i along `axis` of the result is index source(i) of x, or `filler` if there is none.
Tensor pick(const Tensor& x, std::size_t axis, std::int64_t length,
            const std::function<std::optional<std::int64_t>(std::int64_t)>& source,
            const Tensor& filler = {});

Tensor broadcast(const Tensor& x, const Shape& shape);
Tensor transpose(const Tensor& x, const std::vector<std::size_t>& permutation);
Tensor gather(const Tensor& data, const std::vector<std::int64_t>& indices, std::size_t axis);
/// The indices of these two are broadcast already.
Tensor gather_elements(const Tensor& data, const Tensor& indices, std::size_t axis);
Tensor scatter(const Scatter& op, const Tensor& data, const Tensor& indices, const Tensor& updates);
Tensor slice(Tensor x, const std::vector<SliceAxis>& axes);
Tensor pad(Tensor x, Pad::Mode mode, const std::vector<PadAxis>& axes, const Tensor& value);
Tensor tile(Tensor x, const Shape& shape);
Tensor select(const Tensor& condition, const Tensor& chosen, const Tensor& otherwise);
Tensor concatenate(const std::vector<Tensor>& parts, std::size_t axis, const Shape& shape);

}  // namespace qfuse::graph::reference
