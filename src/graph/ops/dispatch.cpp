// What holds for every operator, around the call of its own definition.

#include <algorithm>

#include "core/error.h"
#include "core/limits.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

void check_signature(const Op& op, const Operands& inputs) {
  const Signature& rules = signature(op);
  if (inputs.size() < rules.fewest_inputs)
    fail("it has {} inputs; expected at least {}", inputs.size(), rules.fewest_inputs);
  if (inputs.size() > rules.most_inputs)
    fail("it has {} inputs; expected at most {}", inputs.size(), rules.most_inputs);
  for (std::size_t i = rules.first_parameter; i < inputs.size(); ++i) {
    if (inputs[i].run_time && !may_be_computed(op, i))
      fail("'{}' depends on an input of the model; expected a constant", inputs[i].name);
  }
}

bool result_is_run_time(const Op& op, const Operands& inputs) {
  if (const auto* part = std::get_if<Part>(&op)) return part->is_run_time;
  return !is<ShapeOf>(op) && std::ranges::any_of(inputs, &Operand::run_time);
}

DType infer_type(const Op& op, const Operands& inputs) {
  check_signature(op, inputs);
  for (const Operand& input : inputs)
    if (input.is_sequence && !is<Composite, Identity>(op))
      fail("'{}' is a sequence; expected a tensor", input.name);
  const DType type = with_rules(op, [&](const auto& rules) { return rules.infer_type(inputs); });
  if (result_is_run_time(op, inputs) && !is_run_time_type(type) &&
      !is<Cast, CastPort, Identity>(op))
    fail("its result is {}, which only constants and ports may be", to_string(type));
  return type;
}

Shape infer_shape(const Op& op, const Operands& inputs) {
  Shape result = with_rules(op, [&](const auto& rules) { return rules.infer_shape(inputs); });
  const bool needs_no_elements =
      is<Concat, Pad, Reduce, Gemm, MatMul, MatrixProduct, IntegerProduct, ShapeOf>(op);
  if (element_count(result) > 0 && element_count(inputs[0].shape) == 0 && !needs_no_elements)
    fail("{} has no elements", shown(inputs[0]));
  // Constants that the file holds may be of any size, and so may what is no larger than they are.
  const auto is_as_large = [&](const Operand& input) {
    return element_count(input.shape) >= element_count(result);
  };
  if (element_count(result) > limits::kComputedElements && !result_is_run_time(op, inputs) &&
      std::ranges::none_of(inputs, is_as_large))
    fail("it makes a constant of shape {}; qfuse's limit is {} elements", to_string(result),
         limits::kComputedElements);
  return result;
}

bool mixes_samples(const Op& op, const Operands& inputs) {
  return with_rules(op, [&](const auto& rules) { return rules.mixes_samples(inputs); });
}

Tensor result_of(const Op& op, const Operands& inputs) {
  const DType type = infer_type(op, inputs);
  const Shape shape = infer_shape(op, inputs);
  if (element_count(shape) == 0) return {type, shape};
  const Call call{inputs, type, shape};
  return reference::converted(
      with_rules(op, [&](const auto& rules) { return rules.evaluate(call); }), type);
}

}  // namespace qfuse::graph
