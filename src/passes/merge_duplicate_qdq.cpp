#include "passes/merge_duplicate_qdq.h"

#include <algorithm>
#include <map>

#include "graph/patch.h"
#include "graph/quantization.h"

namespace qfuse::passes {

using namespace graph;

void merge_duplicate_readers(Graph& graph, ValueId value) {
  std::vector<NodeId> readers;
  for (const Use use : graph.uses(value))
    if (use.input == 0 && is<Quantize, Dequantize>(graph.node(use.node).op))
      readers.push_back(use.node);
  if (readers.size() == 1) scales_of(graph, readers.front());  // It refuses a bad one.
  if (readers.size() < 2) return;
  // The first of its kind stays. Outputs of the model come first, because they cannot go.
  const auto can_go = [&](NodeId node) { return !graph.is_output(graph.output(node)); };
  std::ranges::sort(readers, {}, [&](NodeId node) { return std::pair(can_go(node), node); });

  Patch patch(graph, "merge_duplicate_qdq");
  // The type of `value` makes the readers all Quantize or all Dequantize.
  std::map<Quantization, ValueId> kept;
  for (const NodeId reader : readers) {
    const auto [first, is_new] = kept.emplace(quantization_of(graph, reader), graph.output(reader));
    if (is_new || !can_go(reader)) continue;
    patch.absorb(reader, first->second);
    patch.replace(graph.output(reader), first->second);
    patch.remove(reader);
  }
  graph.apply(std::move(patch));
}

void merge_duplicate_qdq(Graph& graph, Remarks& /*remarks*/) {
  std::vector<bool> visited(graph.value_limit());
  for (const NodeId node : graph.find_all<Quantize, Dequantize>()) {
    if (!graph.contains(node)) continue;
    const ValueId input = graph.input(node, 0);
    if (visited[index_of(input)]) continue;
    visited[index_of(input)] = true;
    merge_duplicate_readers(graph, input);
  }
}

}  // namespace qfuse::passes
