#include "graph/ops/rules.h"

#include <algorithm>

#include "core/elements.h"
#include "core/error.h"

namespace qfuse::graph {

bool is_one_of(DType type, Types types) { return std::ranges::find(types, type) != types.end(); }

DType expect(const Value& value, Types types) {
  if (is_one_of(value.type, types)) return value.type;
  std::string expected;
  for (const DType type : types)
    expected += formatted("{}{}", expected.empty() ? "" : " or ", to_string(type));
  fail("'{}' is {}; expected {}", value.name, to_string(value.type), expected);
}

DType common_type(const Operands& inputs) {
  for (const Operand& input : inputs) expect(input, {inputs[0].type});
  return inputs[0].type;
}

DType common_type(const Operands& inputs, Types types) {
  expect(inputs[0], types);
  return common_type(inputs);
}

DType common_float_type(const Operands& inputs) { return common_type(inputs, kFloats); }

DType with_indices(const Operands& inputs) {
  if (inputs.size() > 1) expect(inputs[1], kIndices);
  for (std::size_t i = 2; i < inputs.size(); ++i) expect_if_given(inputs, i, kIndices);
  return inputs[0].type;
}

void expect_if_given(const Operands& inputs, std::size_t number, Types types) {
  if (is_given(inputs, number)) expect(inputs[number], types);
}

void expect_rank(const Value& value, std::size_t rank) {
  if (value.shape.size() != rank)
    fail("{} has rank {}; expected {}", shown(value), value.shape.size(), rank);
}

void expect_shape(const Value& value, const Shape& shape) {
  if (value.shape != shape)
    fail("'{}' has shape {}; expected {}", value.name, to_string(value.shape), to_string(shape));
}

void expect_one_element(const Value& value) {
  if (element_count(value.shape) != 1)
    fail("'{}' has shape {}; expected a scalar", value.name, to_string(value.shape));
}

std::string shown(const Value& value) {
  return formatted("'{}' ({})", value.name, to_string(value.shape));
}

Shape::const_iterator position(const Shape& shape, std::int64_t axis) {
  return shape.begin() + static_cast<std::ptrdiff_t>(resolve_axis(axis, shape.size()));
}

Shape windowed(std::int64_t batch, std::int64_t channels, const Window& window) {
  Shape shape{batch, channels};
  for (const WindowAxis& axis : window) shape.push_back(axis.output);
  return shape;
}

bool is_batch(const Operands& inputs, std::int64_t axis) {
  return resolve_axis(axis, inputs[0].shape.size()) == 0;
}

const Tensor& Call::tensor(std::size_t input) const {
  const std::optional<Tensor>& elements = in[input].constant;
  if (!elements) bug("an operator is evaluated on unknown elements");
  return *elements;
}

Tensor Call::floats(std::size_t input) const {
  return reference::converted(tensor(input), DType::f32);
}

Tensor Call::spread(std::size_t input) const { return reference::broadcast(tensor(input), shape); }

double Call::number(std::size_t input) const {
  return read_element(tensor(input).bytes().data(), in[input].type, 0);
}

}  // namespace qfuse::graph
