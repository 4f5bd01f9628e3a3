#include "passes/merge_transposes.h"

#include "graph/patch.h"
#include "graph/permutation.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

void merge_transposes_up_to(Graph& graph, NodeId last) {
  const ValueId result = graph.output(last);
  ValueId source = graph.input(last, 0);
  Permutation axes = permutation_of(graph, last);
  std::vector<NodeId> spare;
  bool is_shared = false;
  while (const std::optional<NodeId> earlier = graph.producer<Transpose>(source)) {
    is_shared = is_shared || !has_one_reader(graph, source);
    if (!is_shared) spare.push_back(*earlier);
    axes = permuted(permutation_of(graph, *earlier), axes);
    source = graph.input(*earlier, 0);
  }
  const bool reorders = reorders_elements(graph.shape(source), axes);
  if (reorders && source == graph.input(last, 0)) return;

  Patch patch(graph, "merge_transposes");
  if (axes == identity(axes.size()) && !graph.is_output(result)) {
    for (const Use use : graph.uses(result))
      for (const NodeId node : spare) patch.absorb(node, graph.output(use.node));
    patch.absorb_into_readers(last);
    patch.replace(result, source);
  } else {
    const ValueId merged = reorders ? patch.add(last, transpose_by(axes), {source})
                                    : add_reshape(patch, last, source, graph.shape(result));
    for (const NodeId node : spare) patch.absorb(node, merged);
    patch.replace(result, merged);
  }
  patch.remove(last);
  for (const NodeId node : spare) patch.remove(node);
  graph.apply(std::move(patch));
}

void merge_transposes(Graph& graph, Remarks& /*remarks*/) {
  // Forwards, so that no run is walked twice.
  for (const NodeId node : graph.find_all<Transpose>()) {
    const ValueId result = graph.output(node);
    const bool run_goes_on = has_one_reader(graph, result) &&
                             is<Transpose>(graph.node(graph.uses(result).front().node).op);
    if (!run_goes_on) merge_transposes_up_to(graph, node);
  }
}

}  // namespace qfuse::passes
