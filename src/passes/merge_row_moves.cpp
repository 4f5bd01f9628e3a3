#include "passes/merge_row_moves.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "graph/interpreter.h"
#include "graph/movement.h"
#include "graph/permutation.h"
#include "graph/reshapes.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// Shorter ones gain nothing from being moved whole.
constexpr std::int64_t kShortestRow = 16;
/// A Transpose of this rank needs a launch anyway, as no view has that many axes.
constexpr std::size_t kRankOfWindows = 6;

bool moves_whole_rows(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  const Shape& from = graph.shape(node.inputs.front());
  const Shape& to = graph.shape(graph.output(id));
  if (from.size() < 2 || to.size() < 2 || from.back() != to.back()) return false;
  if (const auto* slice = std::get_if<Slice>(&node.op))
    return slice_of(*slice, operands_of(graph, node.inputs)).back().step == 1;
  if (is<Transpose>(node.op)) return permutation_of(graph, id).back() + 1 == to.size();
  return is_reshape(node.op) || is<Concat>(node.op);
}

/// The moves that lead from one value to another, and that nothing else needs.
struct RowMoves {
  ValueId source;
  std::vector<NodeId> nodes;  ///< The last comes first.
};

/// The most that lead to `result` from a value of as many rows.
RowMoves moves_before(const Graph& graph, const std::vector<std::size_t>& ranks, ValueId result) {
  RowMoves found{result};
  std::vector<NodeId> nodes;
  // The values that those read, and how often, by their producers' ranks.
  std::map<std::size_t, std::pair<ValueId, std::size_t>> open;
  for (ValueId value = result;;) {
    const std::optional<NodeId> node = graph.producer(value);
    if (!node || !moves_whole_rows(graph, *node)) return found;
    nodes.push_back(*node);
    for (const ValueId input : moved_inputs(graph.node(*node)))
      ++open.try_emplace(ranks[index_of(input)], input, 0).first->second.second;
    const auto [latest, reads] = std::prev(open.end())->second;
    if (open.size() == 1 &&
        element_count(graph.shape(latest)) == element_count(graph.shape(result)))
      found = {latest, nodes};
    if (reads != graph.use_count(latest) || graph.is_output(latest)) return found;
    open.erase(std::prev(open.end()));
    value = latest;
  }
}

bool saves_launches(const Graph& graph, const RowMoves& moves) {
  return !graph.producer<Attention>(moves.source) &&
         std::ranges::any_of(moves.nodes, [&](NodeId id) {
           const Op& op = graph.node(id).op;
           return is<Concat>(op) ||
                  (is<Transpose>(op) && graph.shape(graph.output(id)).size() >= kRankOfWindows);
         });
}

/// For each row of the result, the row of the source that it is.
std::vector<std::int64_t> sources_of_rows(const Graph& graph, const RowMoves& moves) {
  const auto rows_of = [&](ValueId value) {
    Shape shape = graph.shape(value);
    shape.back() = 1;
    return shape;
  };
  std::vector<std::int64_t> numbers(element_count(rows_of(moves.source)));
  std::iota(numbers.begin(), numbers.end(), 0);
  std::map<ValueId, Tensor> rows{{moves.source, integers(numbers).reshaped(rows_of(moves.source))}};
  for (auto id = moves.nodes.rbegin(); id != moves.nodes.rend(); ++id) {
    const Node& node = graph.node(*id);
    std::vector<Tensor> inputs;
    for (const ValueId input : moved_inputs(node)) inputs.push_back(rows.at(input));
    if (is<Slice>(node.op))
      for (const ValueId input : std::span(node.inputs).subspan(1))
        inputs.push_back(*graph.known(input));
    const ValueId result = graph.output(*id);
    rows[result] =
        is_reshape(node.op) ? inputs.front().reshaped(rows_of(result)) : evaluate(node.op, inputs);
  }
  return integers_of(rows.at(graph.output(moves.nodes.front())));
}

void merge(Graph& graph, const RowMoves& moves) {
  const NodeId last = moves.nodes.front();
  const Shape& shape = graph.shape(graph.output(last));
  std::vector<std::int64_t> rows = sources_of_rows(graph, moves);
  // The Gather must serve any number of samples.
  const std::int64_t samples = std::gcd(shape.front(), graph.shape(moves.source).front());
  const std::int64_t each = std::ssize(rows) / samples;
  for (std::int64_t row = 0; row < std::ssize(rows); ++row)
    if (rows[row % each] >= each || rows[row] != rows[row % each] + row / each * each) return;
  rows.resize(each);

  Patch patch(graph, "merge_row_moves");
  const ValueId table = add_reshape(patch, last, moves.source, {samples, each, shape.back()});
  // One window that covers the whole image moves nothing.
  const bool stays = std::ranges::adjacent_find(rows, std::greater_equal{}) == rows.end();
  const ValueId picked =
      stays ? table : patch.add(last, Gather{1}, {table, add_integers(patch, rows)});
  patch.replace(graph.output(last), add_reshape(patch, last, picked, shape));
  for (const NodeId node : moves.nodes) {
    if (node != last) patch.absorb(node, picked);
    patch.remove(node);
  }
  graph.apply(std::move(patch));
}

}  // namespace

void merge_row_moves(Graph& graph, Remarks& /*remarks*/) {
  const std::vector<NodeId> order = graph.nodes();
  // Inputs and constants come first. The values that this pass adds lie behind all that it visits.
  std::vector<std::size_t> ranks(graph.value_limit());
  std::iota(ranks.begin(), ranks.end(), 0);
  for (std::size_t i = 0; i < order.size(); ++i)
    ranks[index_of(graph.output(order[i]))] = ranks.size() + i;

  std::set<NodeId> seen;
  for (auto id = order.rbegin(); id != order.rend(); ++id) {
    if (seen.contains(*id)) continue;
    const ValueId result = graph.output(*id);
    const Shape& shape = graph.shape(result);
    const auto splits_heads = [&](Use use) { return is<Attention>(graph.node(use.node).op); };
    if (!graph.is_run_time(result) || shape.size() < 2 || shape.back() < kShortestRow) continue;
    const RowMoves moves = moves_before(graph, ranks, result);
    seen.insert(moves.nodes.begin(), moves.nodes.end());
    if (saves_launches(graph, moves) && std::ranges::none_of(graph.uses(result), splits_heads))
      merge(graph, moves);
  }
}

}  // namespace qfuse::passes
