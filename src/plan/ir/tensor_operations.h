#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "graph/ops/custom.h"
#include "graph/ops/geometry.h"
#include "graph/ops/indexing.h"
#include "plan/ir/view.h"

// The operations of plan/ir/stage.h that have no window and no weights.

namespace qfuse::plan {

using AxisSet = std::array<bool, kAxisCount>;

/// An operation sees (x - zero_point) * scale, in FP32, for each element x of its input.
struct Decoding {
  float scale = 1;
  std::int32_t zero_point = 0;
};

/// Works on rows: sets of elements that differ only along `axes`. Sums are in any fixed order.
/// Long integers are folded in 64 bits, where they wrap around, and skip the epilogue unless the
/// result is an index.
struct Reduction {
  enum class Kind : std::uint8_t {
    // Source is one number for each row, and the outputs have extent 1 along `axes`.
    sum,
    sum_of_magnitudes,
    sum_of_squares,
    product,
    log_sum_exp,
    expected_index,  ///< The sum of softmax(x)[i] * i, along the only axis.
    maximum,         ///< Skips NaNs, as all extremes do.
    minimum,
    first_maximum,  ///< These four give an index along the only axis.
    last_maximum,
    first_minimum,
    last_minimum,

    // The outputs have the input's extents.
    softmax,
    log_softmax,
    standardize,  ///< (x - mean) / sqrt(variance + epsilon)

    // For rows that take several layers to standardize. These skip the epilogue, and write two
    // numbers for each row to two f32 outputs.
    moments,  ///< The mean and the variance.
    /// The mean and 1 / sqrt(variance + epsilon) of the whole, where the input and the operand hold
    /// the moments of its equal parts.
    mean_and_gain,
  };

  /// What becomes of a sum of long integers, in place of an epilogue. Each truncates.
  enum class Finish : std::uint8_t { none, square_root, log };

  Kind kind = Kind::sum;
  AxisSet axes{};  ///< Never the batch.
  Decoding decoding;
  float epsilon = 0;
  Finish finish = Finish::none;
  std::int64_t divisor = 1;  ///< Likewise.

  bool picks() const { return kind >= Kind::maximum && kind <= Kind::last_minimum; }
  bool gives_indices() const { return kind >= Kind::first_maximum && kind <= Kind::last_minimum; }
  bool keeps_extents() const { return kind >= Kind::softmax && kind <= Kind::standardize; }
  bool gives_statistics() const { return kind >= Kind::moments; }
};

/// Sorts along one axis, as far as the outputs reach. Of equal elements the earlier comes first,
/// and a NaN is larger than any number. Elements that are long integers skip the epilogue.
struct Ranking {
  Axis axis = kChannelAxis;  ///< Never the batch.
  bool descending = true;
  bool gives_indices = false;  ///< Whether Source is where the element was, or the element.
  Decoding decoding;
};

/// Source is the input's element at the same coordinates, modulo the input's extents. Long integers
/// skip the epilogue.
struct Gather {
  /// Along this axis, never the batch, operands[0] holds the coordinate instead. A negative one
  /// counts from the end, and one that is still outside is a Fault::index.
  std::optional<Axis> indexed_axis;
  bool has_valid_indices = false;  ///< They were checked before.
};

/// The input, changed by operands[1] at the coordinates in operands[0]: see graph::Scatter. Both
/// have their own extent along the axis.
struct Scatter {
  Axis axis = kChannelAxis;  ///< Never the batch.
  graph::Scatter::Reduction reduction = graph::Scatter::Reduction::none;
};

/// Sums of floats are in any fixed order. Those of long integers wrap around.
struct CumSum {
  Axis axis = kChannelAxis;  ///< Never the batch.
  bool exclusive = false;
  bool reverse = false;
};

/// See graph::Positions. The input and the outputs are lists along the width.
struct Positions {};

/// See graph::Suppress. The classes are the channels. Scores and results run along the width, and
/// the boxes in operands[0] along the height. Any element of operands[1] is the overlap.
struct Suppress {};

/// Source is the sample. operands[0] has a row for each pixel of the outputs, with its coordinates.
using GridSample = graph::GridSample;

/// Source is the sum. The input and the first operands are the operator's inputs, in their shapes.
struct WeightedSamples {
  GridSample sampling;
  std::size_t levels = 1;
};

/// Source is the bin's value. operands[0] has a row for each region.
using PoolRegions = graph::PoolRegions;

/// Source is the colour's level. The input has one channel, and a frame's bytes as its pixels.
using FitFrame = graph::FitFrame;

/// A user's operator. The input, the operands and the outputs are its tensors, each dense and with
/// extents of its own.
struct Custom {
  std::shared_ptr<const graph::CustomInstance> instance;
};

/// The input's matrices times those of operands[0], less their zero points, summed in FP32. The
/// columns of all three run along the width; their other extents are the same.
struct MatrixProduct {
  /// Runs of this many terms are summed apart, and then added in order. That keeps long sums
  /// accurate, and each run of codes exact.
  static constexpr std::int64_t kTermsInRun = 256;

  Axis row_axis = kChannelAxis;
  std::int32_t left_zero_point = 0;
  std::int32_t right_zero_point = 0;
};

/// See graph::Attention. The input holds the queries, and the first operands the keys, the values
/// and any bias. Tokens run along the height. Scores and sums are FP32, but where all three are the
/// same half type, the Softmax's terms may be rounded to that.
struct Attention {
  float scale = 1;
  bool has_bias = false;
  bool zeroes_nan_rows = false;
};

/// See graph::Attention::Linear. Its views are those of Attention. It sums k' v in FP32 first.
struct LinearAttention {
  float epsilon = 0;
  bool rectifies = false;
};

/// Arithmetic on integers that FP32 cannot hold. It skips the epilogue and computes in 64 bits on
/// a, b and c: the input and the operands. Results wrap around, also into each output's type.
struct Integers {
  enum class Function : std::uint8_t {
    copy,
    magnitude,
    sign,
    add,
    subtract,
    multiply,
    divide,     ///< Truncates. For this and the next two, a b of 0 is a Fault::zero_divisor.
    remainder,  ///< With the sign of a.
    modulo,     ///< With the sign of b.
    power,      ///< Truncates, and gives 0 for a negative power of 0.
    minimum,
    maximum,
    clamp,  ///< min(max(a, b), c)
    equal,
    less,
    less_or_equal,
    select,  ///< a ? b : c
    both_bits,
    either_bit,
    only_one_bit,
    shift_left,  ///< A b outside 0 to 63 shifts all bits out.
    shift_right,
    // The rules of graph::Check. What breaks one is a Fault::check, and gives a number that does
    // not.
    check_range,
    check_index,
    check_place,
  };

  Function function = Function::copy;
  bool has_valid_divisors = false;  ///< They are constants, and none is 0.
  std::string message;              ///< Of a check.

  bool checks() const { return function >= Function::check_range; }
  bool divides() const { return function >= Function::divide && function <= Function::modulo; }
};

}  // namespace qfuse::plan
