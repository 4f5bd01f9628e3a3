#include "passes/move_quantize_into_parts.h"

#include <algorithm>
#include <vector>

#include "graph/patch.h"
#include "passes/builders.h"
#include "passes/commute.h"
#include "passes/merge_duplicate_qdq.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// A Quantize, or a Dequantize and a Quantize of its result.
using Conversion = std::vector<NodeId>;

std::vector<Conversion> conversions_of(Graph& graph, ValueId value) {
  merge_duplicate_readers(graph, value);
  std::vector<Conversion> found;
  for (const Use use : std::vector(graph.uses(value))) {
    if (is<Quantize>(graph.node(use.node).op)) found.push_back({use.node});
    if (!is<Dequantize>(graph.node(use.node).op)) continue;
    merge_duplicate_readers(graph, graph.output(use.node));
    for (const Use next : graph.uses(graph.output(use.node)))
      if (is<Quantize>(graph.node(next.node).op)) found.push_back({use.node, next.node});
  }
  return found;
}

bool has_one_use(const Graph& graph, NodeId node) {
  return graph.use_count(graph.output(node)) == 1 && !graph.is_output(graph.output(node));
}

/// Whether no layer computes it, so that a Quantize there would need a layer of its own.
bool shows_model_input(const Graph& graph, ValueId value) {
  while (const std::optional<NodeId> node = graph.producer(value)) {
    const Op& op = graph.node(*node).op;
    if (!is_reshape(op) && !is<Slice, Transpose>(op)) return false;
    value = graph.input(*node, 0);
  }
  return true;
}

void move_above(Graph& graph, NodeId node, const Conversion& conversion) {
  Patch patch(graph, "move_quantize_up");
  const Op& op = graph.node(node).op;
  std::vector<ValueId> inputs = graph.node(node).inputs;
  for (std::size_t i = 0; i < (is<Concat>(op) ? inputs.size() : 1); ++i)
    for (const NodeId step : conversion) inputs[i] = patch.add_copy(step, inputs[i]);
  if (is<Pad>(op)) {
    std::optional<Tensor> fill = fill_of(graph, node);
    for (const NodeId step : conversion)
      if (fill) fill = converted(graph, step, *fill);
    set_fill(patch, inputs, fill.value_or(Tensor(graph.type(graph.output(conversion.back())), {})));
  }
  patch.replace(graph.output(conversion.back()), patch.add(node, op, inputs));
  patch.remove(conversion.back());
  if (conversion.size() == 1 || has_one_use(graph, conversion.front())) {
    if (conversion.size() > 1) patch.remove(conversion.front());
    if (has_one_use(graph, node)) patch.remove(node);
  }
  graph.apply(std::move(patch));
}

}  // namespace

bool arranges_parts(const Op& op) {
  if (const auto* resize = std::get_if<Resize>(&op))
    return resize->mode == Resize::Mode::nearest &&
           resize->coordinates != Resize::Coordinates::tf_crop_and_resize;
  return is<Concat, Slice, Pad>(op);
}

void move_quantize_into_parts(Graph& graph, NodeId node, Remarks& remarks) {
  const bool is_free = is<Concat, Slice>(graph.node(node).op);
  // A Pad with a fill may yet become the padding of a convolution.
  if (!is<Concat>(graph.node(node).op) && !fill_of(graph, node) &&
      shows_model_input(graph, graph.input(node, 0)))
    return;
  for (const Conversion& conversion : conversions_of(graph, graph.output(node))) {
    const bool replaces_it =
        has_one_use(graph, node) && (conversion.size() == 1 || has_one_use(graph, conversion[0]));
    const auto passes_it = [&](NodeId step) { return commutes(graph, step, node, remarks); };
    if ((is_free || replaces_it) && std::ranges::all_of(conversion, passes_it))
      move_above(graph, node, conversion);
  }
}

}  // namespace qfuse::passes
