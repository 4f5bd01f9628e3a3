#include "passes/merge_deformable_attention.h"

#include <algorithm>

#include "graph/infer.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// A thread sums all points of a query, in unrolled code.
constexpr std::int64_t kMostPoints = 128;

/// The nodes that give the samples of one sum.
class SampledLevels {
 public:
  /// `samples` is [images, channels, queries, points].
  SampledLevels(const Graph& graph, ValueId samples) : graph_(graph), shape_(graph.shape(samples)) {
    const std::optional<NodeId> last = follow(samples);
    if (!last) return;
    const auto* concat = std::get_if<Concat>(&graph.node(*last).op);
    if (concat == nullptr) {
      add_level(last);
      return;
    }
    const Shape& joined = graph.shape(graph.output(*last));
    const auto axis = static_cast<std::ptrdiff_t>(resolve_axis(concat->axis, joined.size()));
    if (element_count({joined.begin() + axis, joined.end()}) != shape_.back()) return;
    for (const ValueId part : graph.node(*last).inputs) add_level(follow(part));
  }

  bool are_complete() const {
    return points_ == shape_.back() && levels_.size() <= WeightedSamples::kMostLevels;
  }

  const std::vector<NodeId>& levels() const { return levels_; }
  const std::vector<NodeId>& nodes() const { return nodes_; }

 private:
  /// The node before any reshapes, if nothing else needs what it gives.
  std::optional<NodeId> follow(ValueId value) {
    const std::optional<NodeId> node = graph_.producer(value);
    if (!node || !has_one_reader(graph_, value)) return std::nullopt;
    nodes_.push_back(*node);
    return is_reshape(graph_.node(*node).op) ? follow(graph_.input(*node, 0)) : node;
  }

  void add_level(std::optional<NodeId> node) {
    if (!node || !is<GridSample>(graph_.node(*node).op)) return;
    const Shape& shape = graph_.shape(graph_.output(*node));
    const auto is_run_time = [&](ValueId input) { return graph_.is_run_time(input); };
    if (shape.size() != 4 || !std::equal(shape.begin(), shape.end() - 1, shape_.begin()) ||
        !std::ranges::all_of(graph_.node(*node).inputs, is_run_time) ||
        graph_.op<GridSample>(*node) != graph_.op<GridSample>(levels_.empty() ? *node : levels_[0]))
      return;
    levels_.push_back(*node);
    points_ += shape.back();
  }

  const Graph& graph_;
  Shape shape_;
  std::vector<NodeId> levels_;
  std::vector<NodeId> nodes_;
  std::int64_t points_ = 0;
};

/// The Mul of rank 4 whose last axis the node sums.
std::optional<NodeId> summed_product(const Graph& graph, NodeId sum) {
  const Reduce& op = graph.op<Reduce>(sum);
  const ValueId terms = graph.input(sum, 0);
  if (op.kind != Reduce::Kind::sum || !has_one_reader(graph, terms) ||
      reduced_axes(op, operands_of(graph, graph.node(sum).inputs)) !=
          std::vector{false, false, false, true} ||
      graph.shape(terms).back() > kMostPoints)
    return std::nullopt;
  return graph.producer<Mul>(terms);
}

bool merge_sum(Graph& graph, NodeId sum, NodeId product, std::size_t side) {
  const Shape shape = graph.shape(graph.output(product));
  const ValueId weights = graph.input(product, 1 - side);
  if (graph.shape(graph.input(product, side)) != shape || !graph.is_run_time(weights) ||
      graph.shape(weights) != Shape{shape[0], 1, shape[2], shape[3]})
    return false;
  const SampledLevels found(graph, graph.input(product, side));
  if (!found.are_complete()) return false;

  // The heads of a sample lie apart by another stride than the samples do.
  const Shape& first_input = graph.shape(graph.inputs().front().value);
  const bool has_heads =
      !first_input.empty() && first_input[0] > 0 && shape[0] % first_input[0] == 0;
  const std::int64_t samples = has_heads ? first_input[0] : shape[0];
  Patch patch(graph, "merge_deformable_attention");
  const NodeId first = found.levels().front();
  std::vector<ValueId> inputs;
  const auto add_input = [&](ValueId value) {
    const Shape& own = graph.shape(value);
    inputs.push_back(
        add_reshape(patch, first, value, {samples, own[0] / samples, own[1], own[2], own[3]}));
  };
  for (const NodeId level : found.levels())
    std::ranges::for_each(graph.node(level).inputs, add_input);
  add_input(weights);
  const ValueId merged = patch.add(first, WeightedSamples{graph.op<GridSample>(first)}, inputs);
  patch.replace(graph.output(sum), add_reshape(patch, sum, merged, graph.shape(graph.output(sum))));
  std::vector<NodeId> spare = found.nodes();
  spare.insert(spare.end(), {product, sum});
  for (const NodeId node : spare) {
    if (node != first) patch.absorb(node, merged);
    patch.remove(node);
  }
  graph.apply(std::move(patch));
  return true;
}

}  // namespace

void merge_deformable_attention(Graph& graph, Remarks& /*remarks*/) {
  for (const NodeId sum : graph.find_all<Reduce>())
    if (const auto product = summed_product(graph, sum);
        product && !merge_sum(graph, sum, *product, 0))
      merge_sum(graph, sum, *product, 1);
}

}  // namespace qfuse::passes
