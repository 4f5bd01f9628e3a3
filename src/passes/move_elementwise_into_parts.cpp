#include "passes/move_elementwise_into_parts.h"

#include <algorithm>

#include "core/shapes.h"
#include "graph/infer.h"
#include "graph/reshapes.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// Whether the reader does the same to every part. A gate such as x * sigmoid(x) is one node by
/// now.
bool treats_parts_alike(const Graph& graph, NodeId concat, Use use) {
  const Node& reader = graph.node(use.node);
  if (is_unary(reader.op)) return use.input == 0;
  const Shape& shape = graph.shape(graph.output(concat));
  if (!is<Add, Sub, Mul, Div>(reader.op) || graph.shape(graph.output(use.node)) != shape)
    return false;
  const Tensor* constant = graph.constant(reader.inputs[1 - use.input]);
  const std::size_t axis = resolve_axis(graph.op<Concat>(concat).axis, shape.size());
  return constant && with_rank(constant->shape(), shape.size())[axis] == 1;
}

/// Whether a layer computes it for this reader alone. Otherwise that would store it twice.
bool is_computed_for_one(const Graph& graph, ValueId part) {
  return graph.is_run_time(part) && has_one_reader(graph, part) && !is_model_input(graph, part) &&
         !graph.producer<Slice>(part);
}

/// Returns the new Concat.
std::optional<NodeId> move_reader_into(Graph& graph, NodeId concat) {
  const ValueId whole = graph.output(concat);
  std::vector<ValueId> parts = graph.node(concat).inputs;
  const auto can_take_it = [&](ValueId part) { return is_computed_for_one(graph, part); };
  if (!has_one_reader(graph, whole) || !is_half_or_single(graph.type(whole)) ||
      !std::ranges::all_of(parts, can_take_it))
    return std::nullopt;
  const Use use = graph.uses(whole).front();
  if (!treats_parts_alike(graph, concat, use)) return std::nullopt;

  Patch patch(graph, "move_elementwise_into_parts");
  for (ValueId& part : parts) {
    std::vector<ValueId> inputs = graph.node(use.node).inputs;
    inputs[use.input] = part;
    part = patch.add(use.node, graph.node(use.node).op, inputs);
  }
  const ValueId result = graph.output(use.node);
  patch.replace(result, patch.add(concat, graph.node(concat).op, parts));
  patch.remove(use.node);
  patch.remove(concat);
  graph.apply(std::move(patch));
  return graph.producer(result);
}

}  // namespace

void move_elementwise_into_parts(Graph& graph, Remarks& /*remarks*/) {
  // As many as an epilogue is sure to have room for.
  constexpr int kMostMoves = 8;
  for (const NodeId first : graph.find_all<Concat>()) {
    std::optional<NodeId> concat = first;
    for (int moves = 0; concat && moves < kMostMoves; ++moves)
      concat = move_reader_into(graph, *concat);
  }
}

}  // namespace qfuse::passes
