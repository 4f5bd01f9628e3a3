#include "passes/move_dequantize_down.h"

#include <algorithm>
#include <set>

#include "core/elements.h"
#include "graph/patch.h"
#include "graph/quantization.h"
#include "graph/reshapes.h"
#include "passes/builders.h"
#include "passes/commute.h"
#include "passes/move_quantize_into_parts.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// The code that `dequantize` turns into `number`, if there is one.
std::optional<Tensor> code_for(const Graph& graph, NodeId dequantize, const Tensor& number) {
  Tensor code(graph.type(graph.input(dequantize, 0)), {});
  if (!is_quantized(code.type())) return std::nullopt;
  for (int bits = 0; bits < 256; ++bits) {
    code.values<std::uint8_t>().front() = static_cast<std::uint8_t>(bits);
    if (converted(graph, dequantize, code) == number) return code;
  }
  return std::nullopt;
}

/// The Dequantize before each tensor that `selector` picks from, if all have the same parameters.
std::vector<NodeId> equal_dequantizes(const Graph& graph, NodeId selector) {
  const Node& node = graph.node(selector);
  std::vector<NodeId> found;
  for (std::size_t i = 0; i < (is<Concat>(node.op) ? node.inputs.size() : 1); ++i) {
    const std::optional<NodeId> dequantize = graph.producer<Dequantize>(node.inputs[i]);
    if (!dequantize ||
        (i > 0 && quantization_of(graph, *dequantize) != quantization_of(graph, found.front())))
      return {};
    found.push_back(*dequantize);
  }
  return found;
}

void move_below(Graph& graph, const std::vector<NodeId>& dequantizes, NodeId selector) {
  Patch patch(graph, "move_dequantize_down");
  std::vector<ValueId> inputs = graph.node(selector).inputs;
  for (std::size_t i = 0; i < dequantizes.size(); ++i) inputs[i] = graph.input(dequantizes[i], 0);
  if (is<Pad>(graph.node(selector).op)) {
    const std::optional<Tensor> fill = fill_of(graph, selector);
    const std::optional<Tensor> code =
        fill ? code_for(graph, dequantizes.front(), *fill) : Tensor(graph.type(inputs.front()), {});
    if (!code) return;
    set_fill(patch, inputs, *code);
  }
  const ValueId result =
      patch.add_copy(dequantizes.front(), patch.add(selector, graph.node(selector).op, inputs));
  patch.replace(graph.output(selector), result);
  patch.remove(selector);
  for (const NodeId dequantize : std::set(dequantizes.begin(), dequantizes.end())) {
    const ValueId floats = graph.output(dequantize);
    if (dequantize != dequantizes.front()) patch.absorb(dequantize, result);
    if (!graph.is_output(floats) &&
        std::ranges::all_of(graph.uses(floats), [&](Use use) { return use.node == selector; }))
      patch.remove(dequantize);
  }
  graph.apply(std::move(patch));
}

}  // namespace

void move_dequantize_down(Graph& graph, Remarks& remarks) {
  // Forwards, so that a moved Dequantize meets the next selector too.
  for (const NodeId selector : graph.nodes()) {
    if (!graph.contains(selector)) continue;
    const Op& op = graph.node(selector).op;
    if (!selects_elements(op) && !arranges_parts(op)) continue;
    // The layer before it stores a model's output in any order.
    if (is<Transpose, Concat>(op) && readers_past_reshapes(graph, graph.output(selector)).empty())
      continue;
    const std::vector<NodeId> dequantizes = equal_dequantizes(graph, selector);
    if (!dequantizes.empty() && commutes(graph, dequantizes.front(), selector, remarks))
      move_below(graph, dequantizes, selector);
  }
}

}  // namespace qfuse::passes
