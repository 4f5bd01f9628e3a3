#include "passes/cancel_transposes.h"

#include <algorithm>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include "core/shapes.h"
#include "graph/interpreter.h"
#include "graph/patch.h"
#include "graph/permutation.h"
#include "graph/reshapes.h"
#include "passes/builders.h"
#include "passes/merge_transposes.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// A Transpose before a region keeps its nodes out of the layer that feeds them. One after it only
/// changes how that layer stores, which is often free, so two of those cost less than one before.
constexpr double kEntryCost = 2;
constexpr double kExitCost = 0.99;

bool is_elementwise(const Op& op) {
  return is_unary(op) || is_binary(op) || is<Quantize, Dequantize, Cast, Identity>(op);
}

std::size_t data_inputs(const Node& node) { return is_binary(node.op) ? 2 : 1; }

std::size_t rank_of(const Graph& graph, NodeId node) {
  return graph.shape(graph.output(node)).size();
}

/// Each set of connected run-time elementwise nodes of one rank, in the graph's order.
std::vector<std::vector<NodeId>> find_regions(const Graph& graph) {
  constexpr std::size_t kNone = SIZE_MAX;
  std::vector<std::size_t> region_of(graph.node_limit(), kNone);
  const auto is_free = [&](NodeId node) {
    return region_of[index_of(node)] == kNone && graph.is_run_time(graph.output(node)) &&
           is_elementwise(graph.node(node).op);
  };
  std::vector<std::vector<NodeId>> regions;
  for (const NodeId first : graph.nodes()) {
    if (is_free(first)) {
      std::vector<NodeId> pending;
      const auto join = [&](std::optional<NodeId> node) {
        if (!node || !is_free(*node) || rank_of(graph, *node) != rank_of(graph, first)) return;
        region_of[index_of(*node)] = regions.size();
        pending.push_back(*node);
      };
      for (join(first); !pending.empty();) {
        const NodeId node = pending.back();
        pending.pop_back();
        for (const ValueId input : graph.node(node).inputs) join(graph.producer(input));
        for (const Use use : graph.uses(graph.output(node))) join(use.node);
      }
      regions.emplace_back();
    }
    if (const std::size_t region = region_of[index_of(first)]; region != kNone)
      regions[region].push_back(first);
  }
  return regions;
}

/// What lies around a region.
struct Border {
  struct Exit {
    ValueId value;
    std::vector<NodeId> transposes;  ///< Its readers outside the region, if they are Transposes.
    bool has_other_readers = false;
  };

  std::size_t rank = 0;
  std::vector<ValueId> entries;  ///< With constants, but without what has one element.
  std::unordered_set<ValueId> needed_outside;  ///< Those entries that other nodes read too.
  std::vector<Exit> exits;
};

Border border_of(const Graph& graph, const std::vector<NodeId>& region) {
  Border border{.rank = rank_of(graph, region.front())};
  const std::unordered_set<NodeId> inside(region.begin(), region.end());
  std::unordered_set<ValueId> seen;
  for (const NodeId node : region) {
    for (std::size_t i = 0; i < data_inputs(graph.node(node)); ++i) {
      const ValueId input = graph.input(node, i);
      if (seen.insert(input).second && element_count(graph.shape(input)) != 1)
        border.entries.push_back(input);
    }
    Border::Exit exit{graph.output(node)};
    seen.insert(exit.value);
    for (const Use use : graph.uses(exit.value)) {
      if (is<Transpose>(graph.node(use.node).op))
        exit.transposes.push_back(use.node);
      else if (!inside.contains(use.node))
        exit.has_other_readers = true;
    }
    if (!exit.transposes.empty() || exit.has_other_readers || graph.is_output(exit.value))
      border.exits.push_back(std::move(exit));
  }
  const auto is_outside = [&](Use use) { return !inside.contains(use.node); };
  for (const ValueId entry : border.entries)
    if (std::ranges::any_of(graph.uses(entry), is_outside)) border.needed_outside.insert(entry);
  return border;
}

std::optional<NodeId> entry_transpose(const Graph& graph, const Border& border, ValueId entry) {
  return graph.shape(entry).size() == border.rank ? graph.producer<Transpose>(entry) : std::nullopt;
}

/// An order of axes for a region's values, and a Transpose that it would cancel.
struct Proposal {
  Permutation axes;
  NodeId cancelled{};
  double votes = 0;
};

/// The order that cancels the Transposes of the most elements.
std::optional<Proposal> propose(const Graph& graph, const Border& border) {
  std::map<Permutation, Proposal> proposals;
  const auto vote = [&](NodeId transpose, const Permutation& axes) {
    proposals.try_emplace(axes, Proposal{axes, transpose}).first->second.votes +=
        static_cast<double>(element_count(graph.shape(graph.output(transpose))));
  };
  for (const ValueId entry : border.entries)
    if (const std::optional<NodeId> transpose = entry_transpose(graph, border, entry))
      vote(*transpose, inverse(permutation_of(graph, *transpose)));
  for (const Border::Exit& exit : border.exits)
    for (const NodeId transpose : exit.transposes)
      vote(transpose, permutation_of(graph, transpose));
  if (proposals.empty()) return std::nullopt;
  const auto votes = [](const auto& entry) { return entry.second.votes; };
  return std::ranges::max_element(proposals, {}, votes)->second;
}

/// Of the Transposes that the border needs if the region's values are permuted by `axes`. Those at
/// a model's input or output are free, as layers address these with any strides.
double cost(const Graph& graph, const Border& border, const Permutation& axes) {
  const auto moved = [&](ValueId value, const Permutation& by) {
    const Shape shape = with_rank(graph.shape(value), border.rank);
    return reorders_elements(shape, by) ? static_cast<double>(element_count(shape)) : 0;
  };
  double total = 0;
  for (const ValueId entry : border.entries) {
    const std::optional<NodeId> transpose = entry_transpose(graph, border, entry);
    const ValueId source = transpose ? graph.input(*transpose, 0) : entry;
    if (!graph.is_run_time(source) || is_model_input(graph, source)) continue;
    // That Transpose stays in any case.
    if (axes == identity(border.rank) && border.needed_outside.contains(entry)) continue;
    total += kEntryCost *
             moved(source, transpose ? permuted(permutation_of(graph, *transpose), axes) : axes);
  }
  for (const Border::Exit& exit : border.exits) {
    if (exit.has_other_readers) total += kExitCost * moved(exit.value, axes);
    for (const NodeId transpose : exit.transposes) {
      const ValueId result = graph.output(transpose);
      if (readers_past_reshapes(graph, result).empty()) continue;
      total += kExitCost * moved(result, permuted(inverse(permutation_of(graph, transpose)), axes));
    }
  }
  return total;
}

/// The operator of `node`, for an input that is permuted by `axes`.
Op with_axis_moved(const Graph& graph, NodeId node, const Permutation& axes) {
  Op op = graph.node(node).op;
  const auto move = [&](std::int64_t& axis) {
    if (element_count(graph.shape(graph.input(node, 1))) != 1)
      axis = static_cast<std::int64_t>(inverse(axes)[resolve_axis(axis, axes.size())]);
  };
  if (auto* quantize = std::get_if<Quantize>(&op)) move(quantize->axis);
  if (auto* dequantize = std::get_if<Dequantize>(&op)) move(dequantize->axis);
  return op;
}

/// Puts a Transpose on each entry and its inverse on each exit. Returns the results of these and of
/// the Transposes that follow them, in the order in which to merge them.
std::vector<ValueId> permute_region(Graph& graph, const std::vector<NodeId>& region,
                                    const Border& border, const Proposal& proposal) {
  const Transpose there = transpose_by(proposal.axes);
  const Transpose back = transpose_by(inverse(proposal.axes));
  Patch patch(graph, "cancel_transposes");
  std::unordered_map<ValueId, ValueId> moved;
  std::vector<ValueId> transposed;

  for (const ValueId entry : border.entries) {
    const Shape shape = with_rank(graph.shape(entry), border.rank);
    if (const Tensor* constant = graph.constant(entry)) {
      moved[entry] = patch.add_constant(evaluate(there, {constant->reshaped(shape)}));
      continue;
    }
    const NodeId original = entry_transpose(graph, border, entry).value_or(proposal.cancelled);
    const ValueId full =
        shape == graph.shape(entry) ? entry : add_reshape(patch, original, entry, shape);
    moved[entry] = transposed.emplace_back(patch.add(original, there, {full}));
  }
  for (const NodeId node : region) {
    std::vector<ValueId> inputs = graph.node(node).inputs;
    for (std::size_t i = 0; i < data_inputs(graph.node(node)); ++i)
      if (const auto found = moved.find(inputs[i]); found != moved.end()) inputs[i] = found->second;
    const ValueId old = graph.output(node);
    const ValueId result = patch.add(node, with_axis_moved(graph, node, proposal.axes), inputs);
    patch.set_origin(result, {graph.name(old), graph.shape(old), there.permutation});
    moved[old] = result;
    patch.remove(node);
  }
  for (const Border::Exit& exit : border.exits) {
    const NodeId original = exit.transposes.empty() ? proposal.cancelled : exit.transposes.front();
    patch.replace(exit.value, patch.add(original, back, {moved.at(exit.value)}));
    for (const NodeId transpose : exit.transposes) transposed.push_back(graph.output(transpose));
    transposed.push_back(exit.value);
  }
  graph.apply(std::move(patch));
  return transposed;
}

}  // namespace

void cancel_transposes(Graph& graph, Remarks& /*remarks*/) {
  for (const std::vector<NodeId>& region : find_regions(graph)) {
    const Border border = border_of(graph, region);
    const std::optional<Proposal> proposal = propose(graph, border);
    if (!proposal ||
        cost(graph, border, proposal->axes) >= cost(graph, border, identity(border.rank)))
      continue;
    // At once, so that the next region sees what really lies around it.
    for (const ValueId value : permute_region(graph, region, border, *proposal)) {
      const std::optional<NodeId> node = graph.producer(value);
      if (node && graph.contains(*node) && is<Transpose>(graph.node(*node).op))
        merge_transposes_up_to(graph, *node);
    }
  }
}

}  // namespace qfuse::passes
