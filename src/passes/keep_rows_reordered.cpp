#include "passes/keep_rows_reordered.h"

#include <algorithm>
#include <map>

#include "graph/infer.h"
#include "graph/permutation.h"
#include "graph/quantization.h"
#include "graph/reshapes.h"
#include "passes/builders.h"
#include "passes/remove_dead_nodes.h"

namespace qfuse::passes {

using namespace graph;

namespace {

constexpr const char* kReorderingLabel = "keep_rows_reordered";

/// A Gather that puts the rows of each sample in another order.
struct Reordering {
  NodeId node;
  Shape table;                     ///< Samples x rows x numbers.
  std::vector<std::int64_t> rows;  ///< Where each row of the result comes from.

  static std::optional<Reordering> of(const Graph& graph, NodeId node) {
    const auto* gather = std::get_if<Gather>(&graph.node(node).op);
    if (gather == nullptr || gather->axis != 1) return std::nullopt;
    const Shape& table = graph.shape(graph.input(node, 0));
    const Tensor* indices = graph.constant(graph.input(node, 1));
    if (!indices || table.size() != 3 || graph.shape(graph.output(node)) != table ||
        !graph.is_run_time(graph.output(node)))
      return std::nullopt;
    const Reordering found{node, table, integers_of(*indices)};
    Reordering sorted = found;
    std::ranges::sort(sorted.rows);
    return sorted.changes_nothing() ? std::optional(found) : std::nullopt;
  }

  bool changes_nothing() const {
    return std::ranges::all_of(rows,
                               [&](const std::int64_t& row) { return row == &row - rows.data(); });
  }

  /// Both at once. They must have the same table.
  Reordering after(const Reordering& first) const {
    Reordering both = *this;
    for (std::int64_t& row : both.rows) row = first.rows[row];
    return both;
  }

  Shape table_for(const Shape& shape) const { return {table[0], table[1], shape.back()}; }

  /// Adds it for a value of `shape`, which the result has too.
  ValueId add(Patch& patch, ValueId value, const Shape& shape) const {
    const ValueId all = add_reshape(patch, node, value, table_for(shape));
    const ValueId moved = patch.add(node, Gather{1}, {all, add_integers(patch, rows)});
    return add_reshape(patch, node, moved, shape);
  }

  Origin origin_in(const Graph& graph, ValueId value) const {
    return {graph.name(value), table_for(graph.shape(value)), {0, 1, 2}, rows};
  }
};

std::vector<Reordering> find_reorderings(const Graph& graph) {
  std::vector<Reordering> found;
  for (const NodeId node : graph.find_all<Gather>())
    if (auto reordering = Reordering::of(graph, node)) found.push_back(*std::move(reordering));
  return found;
}

/// Whether each row of the result depends only on the same row of its run-time inputs.
bool works_row_by_row(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const Shape& from = graph.shape(node.inputs.front());
  const Shape& to = graph.shape(graph.output(id));
  if (to.size() < 2) return false;
  if (is_reshape(node.op)) return !from.empty() && from.back() == to.back();
  if (is<MatMul>(node.op)) return from.size() == to.size() && !graph.is_run_time(node.inputs[1]);
  if (is<Quantize, Dequantize>(node.op))
    return quantization_of(graph, id).axis.value_or(to.size() - 1) == to.size() - 1;
  const auto* norm = std::get_if<Normalize>(&node.op);
  const bool is_norm_of_rows =
      norm && norm->kind == Normalize::Kind::layer && normalized_run(*norm, to) == to.back();
  return (is_norm_of_rows || is_unary(node.op) || is_binary(node.op) || is<Cast>(node.op)) &&
         std::ranges::all_of(node.inputs, [&](ValueId input) {
           const Shape& shape = graph.shape(input);
           return graph.is_run_time(input) ? shape == to
                                           : shape.empty() || element_count(shape) == shape.back();
         });
}

/// Nodes that work row by row, lead from one value to another, and that nothing else needs.
struct RowPath {
  ValueId entry;
  std::vector<NodeId> nodes;  ///< The last comes first.
};

/// Each that ends at `exit`, which must have one reader, from the shortest on.
std::vector<RowPath> paths_to(const Graph& graph, ValueId exit) {
  std::vector<RowPath> found{{exit}};
  std::vector<NodeId> nodes;
  std::map<ValueId, std::size_t> reads{{exit, 1}};
  const auto can_join = [&](const auto& entry) {
    const std::optional<NodeId> node = graph.producer(entry.first);
    return entry.second == graph.use_count(entry.first) && !graph.is_output(entry.first) && node &&
           works_row_by_row(graph, *node);
  };
  for (auto next = reads.begin(); (next = std::ranges::find_if(reads, can_join)) != reads.end();) {
    const Node& node = graph.node(nodes.emplace_back(*graph.producer(next->first)));
    reads.erase(next);
    for (const ValueId input : node.inputs)
      if (graph.is_run_time(input)) ++reads[input];
    if (reads.size() == 1) found.push_back({reads.begin()->first, nodes});
  }
  return found;
}

/// The reordering that gives the entry of a path, and nothing else.
std::optional<Reordering> reordering_before(const Graph& graph, const RowPath& path) {
  const std::optional<NodeId> node = graph.producer(path.entry);
  return node && has_one_reader(graph, path.entry) ? Reordering::of(graph, *node) : std::nullopt;
}

/// Adds a path's nodes for an entry whose rows `order` has reordered. Returns its exit.
ValueId add_reordered(Patch& patch, const Graph& graph, const RowPath& path, ValueId entry,
                      const Reordering& order) {
  std::map<ValueId, ValueId> moved{{path.entry, entry}};
  ValueId last = entry;
  for (auto node = path.nodes.rbegin(); node != path.nodes.rend(); ++node) {
    std::vector<ValueId> inputs = graph.node(*node).inputs;
    for (ValueId& input : inputs)
      if (graph.is_run_time(input)) input = moved.at(input);
    const ValueId old = graph.output(*node);
    last = moved[old] = patch.add(*node, graph.node(*node).op, inputs);
    patch.set_origin(last, order.origin_in(graph, old));
  }
  return last;
}

void move_above_norms(Graph& graph, const Reordering& reordering) {
  const ValueId exit = graph.input(reordering.node, 0);
  const std::vector<RowPath> paths = paths_to(graph, exit);
  const auto is_norm = [&](NodeId node) { return is<Normalize>(graph.node(node).op); };
  const auto path = std::find_if(paths.rbegin(), paths.rend(), [&](const RowPath& each) {
    return std::ranges::any_of(each.nodes, is_norm) &&
           graph.shape(each.entry).back() <= graph.shape(exit).back();
  });
  if (path == paths.rend()) return;
  Patch patch(graph, kReorderingLabel);
  const ValueId entry = reordering.add(patch, path->entry, graph.shape(path->entry));
  const ValueId moved = add_reordered(patch, graph, *path, entry, reordering);
  patch.replace(graph.output(reordering.node),
                add_reshape(patch, reordering.node, moved, reordering.table));
  for (const NodeId node : path->nodes) patch.remove(node);
  patch.remove(reordering.node);
  graph.apply(std::move(patch));
}

/// Where `skip` is also there in the order that `back` undoes, the sum is taken in that order.
bool add_before_reordering(Graph& graph, NodeId add, ValueId skip, ValueId branch) {
  const RowPath path = paths_to(graph, branch).back();
  const std::optional<Reordering> back = reordering_before(graph, path);
  const ValueId result = graph.output(add);
  const Shape shape = graph.shape(result);
  if (!back || graph.shape(skip) != shape || graph.shape(branch) != shape ||
      back->table_for(shape) != back->table)
    return false;
  for (const NodeId reader : readers_past_reshapes(graph, before_reshapes(graph, skip))) {
    const std::optional<Reordering> there = Reordering::of(graph, reader);
    if (!there || there->table != back->table || !there->after(*back).changes_nothing()) continue;
    Patch patch(graph, kReorderingLabel);
    const ValueId sum =
        patch.add(add, Add{},
                  {add_reshape(patch, add, graph.output(there->node), shape),
                   add_reordered(patch, graph, path, graph.input(back->node, 0), *there)});
    patch.set_origin(sum, there->origin_in(graph, result));
    patch.replace(result, back->add(patch, sum, shape));
    patch.remove(add);
    graph.apply(std::move(patch));
    return true;
  }
  return false;
}

void merge_with_earlier(Graph& graph, NodeId node) {
  const Reordering second = Reordering::of(graph, node).value();
  const RowPath path = paths_to(graph, graph.input(node, 0)).back();
  const std::optional<Reordering> first = reordering_before(graph, path);
  const auto only_reshapes = [&](NodeId each) { return is_reshape(graph.node(each).op); };
  if (!first || first->table != second.table || !std::ranges::all_of(path.nodes, only_reshapes))
    return;
  const Reordering both = second.after(*first);
  const ValueId source = graph.input(first->node, 0);
  Patch patch(graph, kReorderingLabel);
  const ValueId result = both.changes_nothing() ? add_reshape(patch, node, source, both.table)
                                                : both.add(patch, source, both.table);
  patch.absorb(first->node, result);
  patch.replace(graph.output(node), result);
  patch.remove(node);
  graph.apply(std::move(patch));
}

}  // namespace

void keep_rows_reordered(Graph& graph, Remarks& remarks) {
  const std::vector<Reordering> initial = find_reorderings(graph);
  if (initial.empty()) return;
  for (const Reordering& each : initial) move_above_norms(graph, each);
  for (const NodeId add : graph.find_all<Add>())
    if (const auto [a, b] = std::pair(graph.input(add, 0), graph.input(add, 1));
        !add_before_reordering(graph, add, a, b))
      add_before_reordering(graph, add, b, a);
  remove_dead_nodes(graph, remarks);

  // Only the next block's reordering now reads a block's result, so it can pass the MLP too.
  for (const Reordering& each : find_reorderings(graph)) move_above_norms(graph, each);
  for (const Reordering& each : find_reorderings(graph)) merge_with_earlier(graph, each.node);
  remove_dead_nodes(graph, remarks);
}

}  // namespace qfuse::passes
