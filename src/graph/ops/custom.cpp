#include "graph/ops/custom.h"

#include <algorithm>

#include "core/error.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

void CustomInstance::require_cpu_code() const {
  if (!op->run_on_cpu)
    fail("{}::{} '{}' has no code for the CPU, which the CPU back end, check and quantize need",
         op->domain, op->name, node.name);
}

DType Custom::infer_type(const Operands& in) const {
  ensure(std::ranges::equal(in, instance->node.inputs, {}, &Value::type, &CustomNode::Port::type),
         "a custom operator gets the types that it was prepared for");
  return instance->node.outputs[output].type;
}

Shape Custom::infer_shape(const Operands& in) const {
  if (!std::ranges::equal(in, instance->node.inputs, {}, &Value::shape, &CustomNode::Port::shape))
    fail("it was prepared for other shapes");
  return instance->node.outputs[output].shape;
}

Tensor Custom::evaluate(const Call& call) const {
  instance->require_cpu_code();
  std::vector<const void*> inputs;
  for (std::size_t i = 0; i < call.in.size(); ++i) inputs.push_back(call.tensor(i).bytes().data());
  std::vector<Tensor> results;
  std::vector<void*> outputs;
  for (const auto& [type, shape] : instance->node.outputs)
    outputs.push_back(results.emplace_back(type, shape).bytes().data());
  instance->op->run_on_cpu(instance->node, {inputs, outputs});
  return results[output];
}

}  // namespace qfuse::graph
