#include "passes/commute.h"

#include "core/elements.h"
#include "core/format.h"
#include "graph/interpreter.h"
#include "graph/movement.h"
#include "graph/quantization.h"

namespace qfuse::passes {

using namespace graph;

bool selects_elements(const Op& op) { return is<MaxPool, Transpose>(op) || is_reshape(op); }

bool commutes(const Graph& graph, NodeId qdq, NodeId selector, Remarks& remarks) {
  const auto decline = [&](std::string_view cause, std::string remedy) {
    remarks.missed({{graph.node(qdq).name, graph.node(selector).name},
                    formatted("{} works on floats, because {} {}", graph.describe(selector),
                              graph.describe(qdq), cause),
                    std::move(remedy)});
    return false;
  };
  const Quantization quantization = quantization_of(graph, qdq);
  if (!quantization.per_tensor())
    return decline("has a scale for each index of an axis", "quantize activations per tensor");
  if (is<MaxPool>(graph.node(selector).op) && quantization.scales.front() <= 0)
    return decline("has a scale that is not positive, so the largest code is not the largest value",
                   "use a positive scale");
  if (is<MaxPool>(graph.node(selector).op) && !quantization.saturates)
    return decline("does not saturate, so the largest value may get no code", "set saturate=1");
  return true;
}

Tensor converted(const Graph& graph, NodeId qdq, const Tensor& x) {
  std::vector<Tensor> inputs{x};
  for (std::size_t i = 1; i < graph.node(qdq).inputs.size(); ++i)
    inputs.push_back(*graph.constant(graph.input(qdq, i)));
  return evaluate(graph.node(qdq).op, inputs);
}

std::optional<Tensor> fill_of(const Graph& graph, NodeId node) {
  const auto* pad = std::get_if<Pad>(&graph.node(node).op);
  if (!pad || pad->mode != Pad::Mode::constant) return std::nullopt;
  Tensor fill(graph.type(graph.output(node)), {});
  write_element(fill.bytes().data(), fill.type(), 0,
                pad_value(operands_of(graph, graph.node(node).inputs)));
  return fill;
}

}  // namespace qfuse::passes
