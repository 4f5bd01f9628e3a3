#include "passes/merge_casts.h"

#include "core/elements.h"
#include "graph/patch.h"

namespace qfuse::passes {

using namespace graph;

namespace {

bool casts_to_halves(const Graph& graph, NodeId node) {
  return is<Cast>(graph.node(node).op) && graph.type(graph.input(node, 0)) == DType::f32 &&
         is_half(graph.type(graph.output(node)));
}

bool casts_from_halves(const Graph& graph, NodeId node) {
  return is<Cast>(graph.node(node).op) && is_half(graph.type(graph.input(node, 0))) &&
         graph.type(graph.output(node)) == DType::f32;
}

}  // namespace

void merge_casts(Graph& graph, Remarks& /*remarks*/) {
  for (const NodeId second : graph.find_all<Cast, Quantize>()) {
    const ValueId between = graph.input(second, 0);
    const std::optional<NodeId> first = graph.producer(between);
    if (!first) continue;

    Patch patch(graph, "merge_casts");
    ValueId merged{};
    if (is<Dequantize>(graph.node(*first).op) && casts_to_halves(graph, second)) {
      const Dequantize to_halves{graph.op<Dequantize>(*first).axis,
                                 graph.type(graph.output(second))};
      merged = patch.add(*first, to_halves, graph.node(*first).inputs);
      patch.absorb(second, merged);
    } else if (casts_from_halves(graph, *first) && is<Quantize>(graph.node(second).op)) {
      merged = patch.add_copy(second, graph.input(*first, 0));
      patch.absorb(*first, merged);
    } else {
      continue;
    }
    patch.replace(graph.output(second), merged);
    patch.remove(second);
    if (graph.use_count(between) == 1 && !graph.is_output(between)) patch.remove(*first);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
