#include "passes/transpose_means.h"

#include "graph/patch.h"
#include "graph/permutation.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

void transpose_means(Graph& graph, Remarks& /*remarks*/) {
  for (const NodeId mean : graph.find_all<ReduceMean>()) {
    const ValueId image = graph.input(mean, 0);
    const std::size_t rank = graph.shape(image).size();
    const std::vector<std::int64_t> axes = integers_of(*graph.constant(graph.input(mean, 1)));
    if (are_spatial_axes(axes, rank, Channels::first)) continue;
    std::vector<std::int64_t> spatial(rank - 2);
    std::iota(spatial.begin(), spatial.end(), 2);

    Patch patch(graph, "transpose_means");
    const ValueId planes = patch.add(mean, transpose_by(to_channels_first(rank)), {image});
    ValueId result =
        patch.add(mean, ReduceMean{.keep_dims = false}, {planes, add_integers(patch, spatial)});
    if (graph.op<ReduceMean>(mean).keep_dims)
      result = add_reshape(patch, mean, result, graph.shape(graph.output(mean)));
    patch.replace(graph.output(mean), result);
    patch.remove(mean);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
