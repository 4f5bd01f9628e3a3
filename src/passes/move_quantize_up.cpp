#include "passes/move_quantize_up.h"

#include <algorithm>

#include "core/format.h"
#include "graph/patch.h"
#include "graph/quantization.h"
#include "graph/reshapes.h"
#include "passes/commute.h"
#include "passes/merge_duplicate_qdq.h"
#include "passes/move_quantize_into_parts.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// The Quantize that alone needs the result of `selector`, if there is one.
std::optional<NodeId> sole_quantize(Graph& graph, NodeId selector, Remarks& remarks) {
  const ValueId floats = graph.output(selector);
  const auto quantizes = [&](Use use) { return is<Quantize>(graph.node(use.node).op); };
  const std::vector<Use>& uses = graph.uses(floats);
  const auto found = std::ranges::find_if(uses, quantizes);
  if (found == uses.end()) return std::nullopt;
  const NodeId first = found->node;

  const auto decline = [&](std::string_view cause, std::string remedy) {
    remarks.missed({{graph.node(first).name, graph.node(selector).name},
                    formatted("{} works on floats, because its result '{}' {}",
                              graph.describe(selector), graph.name(floats), cause),
                    std::move(remedy)});
    return std::nullopt;
  };
  if (graph.is_output(floats) || !std::ranges::all_of(uses, quantizes))
    return decline("is also needed unquantized", "let all its readers share one Q/DQ pair");
  const Quantization quantization = quantization_of(graph, first);
  const auto agrees = [&](Use use) { return quantization_of(graph, use.node) == quantization; };
  if (!std::ranges::all_of(uses, agrees))
    return decline("is quantized in more than one way",
                   "give all its QuantizeLinear nodes the same scale and zero point");

  // Earlier moves may have brought duplicates together here.
  merge_duplicate_readers(graph, floats);
  if (graph.use_count(floats) > 1) return std::nullopt;
  return graph.uses(floats).front().node;
}

}  // namespace

void move_quantize_up(Graph& graph, Remarks& remarks) {
  // Backwards, so that a moved Quantize meets the next selector too.
  const std::vector<NodeId> order = graph.nodes();
  for (auto selector = order.rbegin(); selector != order.rend(); ++selector) {
    if (graph.contains(*selector) && arranges_parts(graph.node(*selector).op)) {
      move_quantize_into_parts(graph, *selector, remarks);
      continue;
    }
    if (!graph.contains(*selector) || !selects_elements(graph.node(*selector).op)) continue;
    // The layer that reads a model input through the Transpose takes the Quantize in.
    const auto transpose =
        graph.producer<Transpose>(before_reshapes(graph, graph.output(*selector)));
    if (transpose && is_model_input(graph, graph.input(*transpose, 0))) continue;
    const std::optional<NodeId> quantize = sole_quantize(graph, *selector, remarks);
    if (!quantize || !commutes(graph, *quantize, *selector, remarks)) continue;

    Patch patch(graph, "move_quantize_up");
    const ValueId codes = patch.add_copy(*quantize, graph.input(*selector, 0));
    patch.replace(graph.output(*quantize), patch.add_copy(*selector, codes));
    patch.remove(*quantize);
    patch.remove(*selector);
    graph.apply(std::move(patch));
  }
}

}  // namespace qfuse::passes
