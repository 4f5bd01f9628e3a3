#include "passes/cancel_requantize.h"

#include <algorithm>
#include <numeric>

#include "graph/patch.h"
#include "graph/quantization.h"
#include "passes/commute.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// Equal parameters are not proof: the floats in between can overflow, above all as halves.
bool restores_every_code(const Graph& graph, NodeId dequantize, NodeId quantize) {
  Quantization quantization = quantization_of(graph, dequantize);
  quantization.precision = graph.op<Quantize>(quantize).precision;
  if (!quantization.per_tensor() || quantization != quantization_of(graph, quantize)) return false;
  Tensor codes(quantization.code_type, {256});
  std::iota(codes.values<std::uint8_t>().begin(), codes.values<std::uint8_t>().end(), 0);
  return converted(graph, quantize, converted(graph, dequantize, codes)) == codes;
}

}  // namespace

void cancel_requantize(Graph& graph, Remarks& /*remarks*/) {
  // Backwards, so that a chain does not hand a growing list of absorbed nodes along.
  const std::vector<NodeId> quantizes = graph.find_all<Quantize>();
  for (auto quantize = quantizes.rbegin(); quantize != quantizes.rend(); ++quantize) {
    const ValueId floats = graph.input(*quantize, 0);
    const ValueId codes = graph.output(*quantize);
    const std::optional<NodeId> dequantize = graph.producer<Dequantize>(floats);
    if (!dequantize || graph.is_output(codes) ||
        !restores_every_code(graph, *dequantize, *quantize))
      continue;

    Patch patch(graph, "cancel_requantize");
    if (graph.use_count(floats) == 1 && !graph.is_output(floats)) {
      for (const Use use : graph.uses(codes)) patch.absorb(*dequantize, graph.output(use.node));
      patch.remove(*dequantize);
    }
    patch.absorb_into_readers(*quantize);
    patch.replace(codes, graph.input(*dequantize, 0));
    patch.remove(*quantize);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
