// Takes a model as far as it goes: import, passes, lowering and, if it is small, a run on the CPU.

#include <cstring>

#include "core/limits.h"
#include "cpu/backend.h"
#include "expand/expand.h"
#include "harness.h"
#include "onnx/import.h"
#include "passes/pipeline.h"
#include "passes/quantize_weights.h"
#include "plan/fuse/select.h"
#include "plan/lower/lower.h"

namespace qfuse::fuzz {
namespace {

graph::InputShapes small_shapes(const graph::Graph& graph) {
  graph::InputShapes shapes;
  for (const graph::Port& input : graph.inputs()) {
    Shape& shape = shapes[graph.name(input.value)];
    for (const graph::Dimension& dimension :
         input.declared.value_or(std::vector<graph::Dimension>{}))
      shape.push_back(dimension.extent.value_or(shape.empty() ? 2 : 8));
  }
  return shapes;
}

/// Whether the work is so little that a slow run is a hang.
bool is_quick(const graph::Graph& graph) {
  for (std::size_t value = 0; value < graph.value_limit(); ++value)
    if (element_count(graph.shape(static_cast<graph::ValueId>(value))) > limits::kComputedElements)
      return false;
  return true;
}

/// Each port gets an allocation of its own size, which ASan guards.
void run(plan::Backend& backend, const plan::Plan& plan) {
  std::vector<plan::Memory> memory;
  const auto allocate = [&](const plan::Port& port) {
    const std::int64_t bytes = plan.bytes(port.buffer, plan.batch);
    return std::memset(memory.emplace_back(backend.allocate(bytes)).get(), 1, bytes);
  };
  plan::Bindings bindings{.batch = plan.batch};
  for (const plan::Port& port : plan.inputs) bindings.inputs.push_back(allocate(port));
  for (const plan::Port& port : plan.outputs) bindings.outputs.push_back(allocate(port));
  backend.compile(plan)->make_executor(plan.batch, nullptr)->enqueue(bindings, nullptr);
}

}  // namespace

void consume(std::string_view bytes) {
  graph::Graph imported = onnx::import_model(bytes);
  passes::quantize_weights(imported);
  const graph::Graph literal = expand::expand(imported, small_shapes(imported)).graph;
  graph::Graph optimized = literal;
  const bool runs = is_quick(optimized);

  graph::Remarks remarks;
  passes::optimize(optimized, {}, remarks);
  plan::Plan plan = plan::lower(optimized, literal, {}, remarks);
  if (!runs) return;
  const auto backend = cpu::make_backend();
  plan::fuse(plan, *backend, {}, remarks);
  run(*backend, plan);
}

}  // namespace qfuse::fuzz
