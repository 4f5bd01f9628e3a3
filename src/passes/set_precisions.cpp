#include "passes/set_precisions.h"

#include <algorithm>

#include "core/elements.h"
#include "core/error.h"
#include "core/wildcard.h"
#include "graph/patch.h"
#include "passes/nearest_qdq.h"

namespace qfuse::passes {

using namespace graph;

namespace {

bool multiplies_float32(const Graph& graph, NodeId node) {
  return has_weights(graph.node(node).op) && graph.type(graph.output(node)) == DType::f32 &&
         !(dequantize_before(graph, graph.input(node, 0)) &&
           dequantize_before(graph, graph.input(node, 1)));
}

bool has_parameter_beyond_halves(const Graph& graph, NodeId node) {
  return std::ranges::any_of(graph.node(node).inputs, [&](ValueId input) {
    const Tensor* elements = graph.constant(input);
    return elements && std::ranges::any_of(elements->values<float>(), overflows_half);
  });
}

void multiply_in(DType type, Graph& graph, NodeId node) {
  Patch patch(graph, "set_precisions");
  std::vector<ValueId> inputs = graph.node(node).inputs;
  for (ValueId& input : inputs) {
    const std::optional<NodeId> cast = graph.producer<Cast>(input);
    const bool was_widened = cast && graph.type(graph.input(*cast, 0)) == type;
    input = was_widened ? graph.input(*cast, 0) : patch.add(node, Cast{type}, {input});
  }
  const ValueId product = patch.add(node, graph.node(node).op, inputs);
  patch.replace(graph.output(node), patch.add(node, Cast{DType::f32}, {product}));
  patch.remove(node);
  graph.apply(std::move(patch));
}

}  // namespace

bool set_precisions(Graph& graph, DType usual, const std::vector<LayerPrecision>& exceptions) {
  if (exceptions.empty()) return false;
  const std::vector<NodeId> nodes = graph.nodes();
  std::vector<DType> types(nodes.size(), usual);
  std::vector<bool> is_named(nodes.size());
  for (const auto& [pattern, type] : exceptions) {
    if (!is_half_or_single(type))
      fail("the precision of '{}' is {}; expected float32, float16 or bfloat16", pattern,
           to_string(type));
    bool is_used = false;
    for (std::size_t i = 0; i < nodes.size(); ++i)
      if (const std::string& name = graph.node(nodes[i]).name; matches_wildcard(pattern, name)) {
        is_used = true;
        if (is_named[i] && pattern != name) continue;
        is_named[i] = pattern == name;
        types[i] = type;
      }
    if (!is_used)
      fail(
          "a precision is given for '{}', but no node has such a name\n"
          "  help: qfuse explain lists the nodes",
          pattern);
  }
  if (std::ranges::count(types, usual) == std::ssize(types)) return false;

  for (std::size_t i = 0; i < nodes.size(); ++i)
    if (is_half(types[i]) && multiplies_float32(graph, nodes[i]) &&
        !(types[i] == DType::f16 && has_parameter_beyond_halves(graph, nodes[i])))
      multiply_in(types[i], graph, nodes[i]);
  return true;
}

}  // namespace qfuse::passes
