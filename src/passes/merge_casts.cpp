#include "passes/merge_casts.h"

#include "graph/patch.h"

namespace qfuse::passes {

using namespace graph;

namespace {

bool converts(const Graph& graph, NodeId node, DType from, DType to) {
  return is<Cast>(graph.node(node).op) && graph.type(graph.input(node, 0)) == from &&
         graph.type(graph.output(node)) == to;
}

}  // namespace

void merge_casts(Graph& graph, Remarks& /*remarks*/) {
  for (const NodeId second : graph.find_all<Cast, Quantize>()) {
    const ValueId between = graph.input(second, 0);
    const std::optional<NodeId> first = graph.producer(between);
    if (!first) continue;

    Patch patch(graph, "merge_casts");
    ValueId merged{};
    if (is<Dequantize>(graph.node(*first).op) && converts(graph, second, DType::f32, DType::f16)) {
      const Dequantize to_halves{graph.op<Dequantize>(*first).axis, DType::f16};
      merged = patch.add(*first, to_halves, graph.node(*first).inputs);
      patch.absorb(second, merged);
    } else if (converts(graph, *first, DType::f16, DType::f32) &&
               is<Quantize>(graph.node(second).op)) {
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
