#include "quantize/placement.h"

#include <algorithm>

#include "graph/reshapes.h"
#include "quantize/roles.h"

namespace qfuse::quantizer {

using namespace graph;

Placement::Placement(const Graph& graph, std::set<ValueId> quantized_outputs)
    : graph_(graph),
      quantized_outputs_(std::move(quantized_outputs)),
      backwards_(graph.nodes()),
      facts_(graph.value_limit()) {
  std::ranges::reverse(backwards_);
  for (std::size_t i = 0; i < facts_.size(); ++i)
    facts_[i].origin = facts_[i].parent = static_cast<ValueId>(i);
  for (const ValueId output : quantized_outputs_) facts(output).reaches_layer = true;
  trace_readers();
  for (const NodeId node : graph.nodes()) {
    if (is_layer(graph, node)) layers_.push_back(node);
    trace_origin(node);
    find_groups(node);
  }
}

void Placement::trace_readers() {
  for (const NodeId node : backwards_) {
    const ValueId result = graph_.output(node);
    if (!graph_.is_run_time(result)) continue;
    const bool layer = is_layer(graph_, node);
    for (const ValueId input : graph_.node(node).inputs) {
      facts(input).reaches_layer |= layer || facts(result).reaches_layer;
      facts(input).feeds_grid |= !layer && facts(result).feeds_grid;
    }
    if (samples_at_grid(graph_.node(node).op)) facts(graph_.input(node, 1)).feeds_grid = true;
    facts(graph_.input(node, 0)).feeds_layer |=
        layer || (rearranges(graph_.node(node).op) && facts(result).feeds_layer);
  }
}

void Placement::trace_origin(NodeId node) {
  if (!graph_.is_run_time(graph_.output(node))) return;
  const Op& op = graph_.node(node).op;
  Facts& result = facts(graph_.output(node));
  // A sum joins the later of its sides, and would rather leave alone one that is stored anyway.
  const auto rank = [&](ValueId side) {
    return std::pair(!facts(side).feeds_layer, facts(side).depth);
  };
  std::optional<ValueId> host;
  for (const ValueId input : graph_.node(node).inputs) {
    if (!graph_.is_run_time(input)) continue;
    result.depth = std::max(result.depth, facts(input).depth + (has_weights(op) ? 1 : 0));
    if (is_computed(input) && (!host || rank(input) > rank(*host))) host = input;
  }
  result.is_in_attention =
      samples_at_grid(op) || is<MatrixProduct>(op) ||
      ((selects(op) || is<Part>(op)) && facts(graph_.input(node, 0)).is_in_attention);
  if (rearranges(op)) result.origin = facts(graph_.input(node, 0)).origin;
  if (is_elementwise(op) && host) result.origin = facts(*host).origin;
}

// A layer can store its result once for each scale, so a group ends at what a layer computes.
void Placement::find_groups(NodeId node) {
  const Node& selector = graph_.node(node);
  if (!selects(selector.op)) return;
  const auto join = [&](ValueId other) {
    const auto [first, second] = std::minmax({group_of(graph_.output(node)), group_of(other)});
    facts(second).parent = first;
  };
  for (const ValueId input : moved_inputs(selector)) {
    const std::optional<NodeId> source = graph_.producer(input);
    if (source && selects(graph_.node(*source).op) && graph_.is_run_time(input)) join(input);
    // With scales of their own, each part would have the whole tensor stored for it.
    if (!is<Slice, Split>(selector.op) || !source) continue;
    for (const Use use : graph_.uses(input))
      if (is<Slice, Split>(graph_.node(use.node).op)) join(graph_.output(use.node));
  }
}

ValueId Placement::group_of(ValueId value) const {
  while (facts(value).parent != value) value = facts(value).parent;
  return value;
}

/// By a layer, which elementwise nodes can then join.
bool Placement::is_computed(ValueId value) const {
  const std::optional<NodeId> source = graph_.producer(facts(value).origin);
  return source && !joins_or_cuts(graph_.node(*source).op);
}

bool Placement::joins_layer_of(NodeId node, ValueId input) const {
  return is_elementwise(graph_.node(node).op) &&
         facts(input).origin == facts(graph_.output(node)).origin;
}

/// For a node that is no layer. After the last layers codes would save little, and cost precision.
bool Placement::could_read_codes(NodeId node, ValueId input) const {
  const Op& op = graph_.node(node).op;
  const ValueId result = graph_.output(node);
  const Facts& read = facts(input);
  if (!facts(result).reaches_layer || graph_.producer<Dequantize>(input)) return false;
  if (read.depth == 0 && !read.feeds_layer) return false;  // its Q would need a launch

  if (is_pool(graph_, node)) return true;
  // Otherwise the Q of its result moves before it.
  if (is<MaxPool>(op))
    return std::ranges::any_of(graph_.uses(result),
                               [&](Use use) { return joins_layer_of(use.node, result); });
  if (!is_elementwise(op) || is<Quantize, Cast>(op) || joins_layer_of(node, input)) return false;
  // Coordinates need more than 8 bits, and a Q would split the one layer of an attention.
  if (facts(result).feeds_grid || (read.is_in_attention && !is_computed(input)) ||
      prepares_attention(graph_, node))
    return false;
  const std::optional<NodeId> host = graph_.producer(facts(result).origin);
  return read.feeds_layer || !is_computed(input) || (host && is_layer(graph_, *host));
}

/// By value: whether one of `in_float` gives it, with no other layer since. Pools and joins pass
/// floats on.
std::vector<bool> Placement::results_of(const std::set<NodeId>& in_float) const {
  std::vector<bool> results(facts_.size());
  const auto is_result = [&](ValueId value) -> bool { return results[index_of(value)]; };
  for (const NodeId node : graph_.nodes()) {
    const ValueId value = graph_.output(node);
    if (!graph_.is_run_time(value)) continue;
    const std::optional<NodeId> source = graph_.producer(facts(value).origin);
    const bool passes_on = !source || !has_weights(graph_.node(*source).op);
    results[index_of(value)] =
        (source && in_float.contains(*source)) ||
        (passes_on && std::ranges::any_of(graph_.node(node).inputs, is_result));
  }
  return results;
}

std::set<Site> Placement::sites(const std::set<NodeId>& in_float) const {
  std::set<Site> sites;
  std::vector<bool> stored_as_floats(facts_.size());
  const std::vector<bool> from_float = results_of(in_float);

  const auto is_from_float_layer = [&](ValueId value) { return from_float[index_of(value)]; };
  const auto place = [&](ValueId value) {
    if (!is_activation(graph_, value)) return;
    bool floats = graph_.is_output(value) && !quantized_outputs_.contains(value);
    bool codes = quantized_outputs_.contains(value);
    std::vector<NodeId> willing;
    for (const Use use : graph_.uses(value)) {
      const Op& op = graph_.node(use.node).op;
      const bool is_free = !in_float.contains(use.node);
      if (is_layer(graph_, use.node) && is_free) {
        sites.emplace(use.node, value);
        codes = true;
      } else if (could_read_codes(use.node, value) && is_free) {
        willing.push_back(use.node);
      } else if (selects(op) && !could_read_codes(use.node, value)) {
        floats = floats || stored_as_floats[index_of(graph_.output(use.node))];
      } else {
        floats = floats || !(is<ShapeOf, Quantize>(op) || joins_layer_of(use.node, value));
      }
    }
    // Beside a layer that is kept in float, only a quantized layer is worth a rounding.
    for (const NodeId node : willing)
      floats = floats ||
               (!codes && (is_from_float_layer(value) || is_from_float_layer(graph_.output(node))));
    stored_as_floats[index_of(value)] = floats;
    // Where floats are in memory anyway, the others may as well have them.
    if (floats) return;
    for (const NodeId node : willing) sites.emplace(node, value);
  };
  for (const NodeId node : backwards_) place(graph_.output(node));
  for (const Port& input : graph_.inputs()) place(input.value);
  return sites;
}

}  // namespace qfuse::quantizer
