#include "plan/ir/faults.h"

#include "core/format.h"

namespace qfuse::plan {

bool checks_operands(const Layer& layer) {
  if (const auto* gather = layer.as<Gather>())
    return gather->indexed_axis && !gather->has_valid_indices;
  const auto* integers = layer.as<Integers>();
  return integers != nullptr &&
         (integers->checks() || (integers->divides() && !integers->has_valid_divisors));
}

std::string describe(const Plan& plan, LayerFault fault) {
  const Layer& layer = plan.layers[fault.layer];
  if (fault.fault == Fault::overflow)
    return formatted(
        "layer '{}' overflows FP16: it meets a number beyond 65504, which FP32 would hold\n"
        "  help: build with bf16 or without fp16, or give this layer and the next the precision "
        "fp32",
        layer.name);
  if (fault.fault == Fault::check) return layer.as<Integers>()->message;
  const std::string& operand = layer.head().operands.front().value;
  if (fault.fault == Fault::zero_divisor)
    return formatted("layer '{}' divides an integer by zero, which is in '{}'", layer.name,
                     operand);
  const std::int64_t extent = along(layer.input().extent, *layer.as<Gather>()->indexed_axis);
  return formatted("layer '{}': an index in '{}' lies outside its axis; expected {} to {}",
                   layer.name, operand, -extent, extent - 1);
}

}  // namespace qfuse::plan
