#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/graph.h"

// What each operator takes and gives. Errors say what was found and expected; callers add the node.

namespace qfuse::graph {

/// An input of an operator. Its `constant` is set wherever the elements are known.
struct Operand : Value {
  bool run_time = false;
};

Operands operands_of(const Graph& graph, const std::vector<ValueId>& inputs);

/// Whether the back ends compute with tensors of this type.
constexpr bool is_run_time_type(DType type) { return type != DType::f64; }

constexpr bool is_float(DType type) {
  return type == DType::f32 || type == DType::f16 || type == DType::bf16 || type == DType::f64;
}

/// Whether an optional input is present, and no empty constant.
bool is_given(const Operands& inputs, std::size_t number);

/// Checks the number of inputs and that no parameter is a run-time value. Ignores types.
void check_signature(const Op& op, const Operands& inputs);

bool result_is_run_time(const Op& op, const Operands& inputs);

/// Makes every check that needs no shapes.
DType infer_type(const Op& op, const Operands& inputs);

/// The inputs must have passed infer_type(), and the elements of integer parameters must be known.
Shape infer_shape(const Op& op, const Operands& inputs);

/// See graph/ops/definition.h. The inputs must have passed infer_shape().
bool mixes_samples(const Op& op, const Operands& inputs);

/// Checks the inputs and computes the result. All elements must be known, except for a ShapeOf.
Tensor result_of(const Op& op, const Operands& inputs);

/// The elements of a tensor of integers or booleans.
std::vector<std::int64_t> integers_of(const Tensor& tensor);

/// Of a parameter that a shape depends on.
const Tensor& known_elements(const Value& value);
std::vector<std::int64_t> known_integers(const Value& value);

/// The shape to which both broadcast, if there is one.
std::optional<Shape> broadcast_shapes(Shape a, Shape b);

/// "[1, -1]".
std::string list_text(const std::vector<std::int64_t>& values);

/// Counts a negative axis from the end. Throws Error if there is no such axis.
std::size_t resolve_axis(std::int64_t axis, std::size_t rank);

/// For each axis of a tensor, whether `axes` names it. Throws Error if they name one twice.
std::vector<bool> marked_axes(const std::vector<std::int64_t>& axes, std::size_t rank);

/// For each axis of its input, whether `op` reduces it.
std::vector<bool> reduced_axes(const Reduce& op, const Operands& inputs);

/// How many consecutive elements of an input of this shape share their statistics.
std::int64_t normalized_run(const Normalize& op, const Shape& shape);

/// The shape under which the zero points of input 0 or 1 broadcast to it.
Shape zero_point_shape(const IntegerProduct& op, const Operands& inputs, std::size_t side);

enum class Channels : std::uint8_t { first, last };

/// Whether `axes` are exactly the one to three spatial axes of a tensor of this rank.
bool are_spatial_axes(std::vector<std::int64_t> axes, std::size_t rank, Channels channels);

/// For each axis of the result, its axis in an input of this rank. Throws Error if they do not
/// match.
std::vector<std::size_t> permutation_of(const Transpose& op, std::size_t rank);

/// The extents that `op` selects.
Shape selected_extents(const ShapeOf& op, const Shape& shape);

}  // namespace qfuse::graph
