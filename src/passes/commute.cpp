#include "passes/commute.h"

#include "core/format.h"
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
  return true;
}

}  // namespace qfuse::passes
