#include "passes/rejoin_slices.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "core/shapes.h"
#include "graph/interpreter.h"
#include "graph/movement.h"
#include "graph/patch.h"
#include "graph/quantization.h"
#include "passes/builders.h"
#include "passes/remove_dead_nodes.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// Every element pays for the nodes of all parts.
constexpr std::size_t kMostRejoinedNodes = 24;

/// An input of a Concat that comes from a Slice along the same axis.
struct Strand {
  NodeId slice;
  std::int64_t start;
  std::int64_t end;
  std::vector<NodeId> nodes;  ///< In order, from the Slice on.
};

/// The one value that an elementwise node reads besides constants, if it has the result's shape.
std::optional<ValueId> sole_variable(const Graph& graph, NodeId node) {
  const Op& op = graph.node(node).op;
  const bool converts = is<Quantize, Dequantize>(op) && quantization_of(graph, node).per_tensor();
  if (!converts && !is_unary(op) && !is<Add, Sub, Mul, Div>(op)) return std::nullopt;
  std::optional<ValueId> found;
  for (const ValueId input : graph.node(node).inputs) {
    if (graph.constant(input)) continue;
    if (found.value_or(input) != input || graph.shape(input) != graph.shape(graph.output(node)))
      return std::nullopt;
    found = input;
  }
  return found;
}

std::optional<Strand> trace_strand(const Graph& graph, ValueId value, std::size_t axis) {
  std::vector<NodeId> nodes;
  while (!graph.producer<Slice>(value)) {
    const std::optional<NodeId> node = graph.producer(value);
    const std::optional<ValueId> before = node ? sole_variable(graph, *node) : std::nullopt;
    if (!before || nodes.size() == kMostRejoinedNodes) return std::nullopt;
    nodes.insert(nodes.begin(), *node);
    value = *before;
  }
  const NodeId slice = *graph.producer(value);
  const Shape& whole = graph.shape(graph.input(slice, 0));
  const auto cuts = slice_of(Slice{}, operands_of(graph, graph.node(slice).inputs));
  for (std::size_t i = 0; i < cuts.size(); ++i)
    if (cuts[i].step != 1 || cuts[i].output == 0 || (i != axis && cuts[i].output != whole[i]))
      return std::nullopt;
  return Strand{slice, cuts[axis].start, cuts[axis].start + cuts[axis].output, nodes};
}

/// The strands of the first few `parts` if those cover one tensor, else none.
std::vector<Strand> covering_strands(const Graph& graph, std::span<const ValueId> parts,
                                     std::size_t axis) {
  std::vector<Strand> strands;
  for (const ValueId part : parts) {
    const std::optional<Strand> strand = trace_strand(graph, part, axis);
    if (!strand || strand->start != (strands.empty() ? 0 : strands.back().end)) break;
    const ValueId whole = graph.input(strand->slice, 0);
    strands.push_back(*strand);
    if (whole != graph.input(strands.front().slice, 0)) break;
    if (strand->end == graph.shape(whole)[axis]) return strands;
  }
  return {};
}

/// Whether all do nothing but the same Q/DQ.
bool strands_agree(const Graph& graph, const std::vector<Strand>& strands) {
  const auto same = [&](NodeId a, NodeId b) {
    const Op& op = graph.node(a).op;
    return is<Quantize, Dequantize>(op) && op.index() == graph.node(b).op.index() &&
           quantization_of(graph, a) == quantization_of(graph, b);
  };
  return std::ranges::all_of(strands, [&](const Strand& strand) {
    return std::ranges::equal(strand.nodes, strands.front().nodes, same);
  });
}

/// Exporters expand a detector's grid and anchors to the full shape, which would grow with them.
Tensor without_repeats(Tensor constant) {
  for (std::int64_t axis = 0; axis < std::ssize(constant.shape()); ++axis) {
    const Tensor first =
        evaluate(Slice{}, {constant, integers({0}), integers({1}), integers({axis})});
    if (evaluate(Expand{}, {first, integers(constant.shape())}) == constant) constant = first;
  }
  return constant;
}

class Rejoining {
 public:
  Rejoining(const Graph& graph, NodeId concat, Patch& patch)
      : graph_(graph),
        concat_(concat),
        patch_(patch),
        rank_(graph.shape(graph.output(concat)).size()),
        axis_(resolve_axis(graph.op<Concat>(concat).axis, rank_)) {}

  /// False, with nothing added to the patch, if no inputs of the Concat rejoin.
  bool rewrite() {
    const std::span<const ValueId> parts = graph_.node(concat_).inputs;
    std::vector<ValueId> inputs;
    std::vector<NodeId> slices;
    for (std::size_t next = 0; next < parts.size();) {
      const std::vector<Strand> strands = covering_strands(graph_, parts.subspan(next), axis_);
      const std::optional<ValueId> joined = strands.size() > 1 ? join(strands) : std::nullopt;
      inputs.push_back(joined.value_or(parts[next]));
      next += joined ? strands.size() : 1;
      if (joined)
        for (const Strand& strand : strands) slices.push_back(strand.slice);
    }
    if (slices.empty()) return false;
    const ValueId result =
        patch_.add(concat_, inputs.size() == 1 ? Identity{} : graph_.node(concat_).op, inputs);
    for (const NodeId node : slices) patch_.absorb(node, result);
    for (const NodeId node : twins_) patch_.absorb(node, result);
    patch_.replace(graph_.output(concat_), result);
    patch_.remove(concat_);
    return true;
  }

 private:
  std::optional<ValueId> join(const std::vector<Strand>& strands) {
    std::size_t nodes = 0;
    for (const Strand& strand : strands) nodes += strand.nodes.size() + 1;
    if (strands_agree(graph_, strands)) {
      for (const Strand& twin : std::span(strands).subspan(1))
        twins_.insert(twins_.end(), twin.nodes.begin(), twin.nodes.end());
      return widen(strands.front());
    }
    if (nodes > kMostRejoinedNodes || !is_float(graph_.type(graph_.output(concat_))))
      return std::nullopt;

    ValueId result = widen(strands.back());
    Shape along(rank_ - axis_, 1);
    along.front() = strands.back().end;
    for (auto strand = strands.rbegin() + 1; strand != strands.rend(); ++strand) {
      Tensor is_early(DType::boolean, along);
      std::fill_n(is_early.values<std::uint8_t>().begin(), strand->end, 1);
      const ValueId condition = patch_.add_constant(is_early);
      result = patch_.add(concat_, Where{}, {condition, widen(*strand), result});
    }
    return result;
  }

  /// The strand's nodes on the whole tensor.
  ValueId widen(const Strand& strand) {
    ValueId value = graph_.input(strand.slice, 0);
    const std::int64_t length = graph_.shape(value)[axis_];
    for (const NodeId node : strand.nodes) {
      std::vector<ValueId> inputs = graph_.node(node).inputs;
      for (ValueId& input : inputs) {
        const Tensor* constant = graph_.constant(input);
        if (!constant)
          input = value;
        else if (constant->size() > 1 && is_binary(graph_.node(node).op))
          input = patch_.add_constant(widened(*constant, strand.start, length - strand.end));
      }
      value = patch_.add(node, graph_.node(node).op, inputs);
    }
    return value;
  }

  Tensor widened(const Tensor& constant, std::int64_t before, std::int64_t after) const {
    Tensor compact = without_repeats(constant.reshaped(with_rank(constant.shape(), rank_)));
    if (compact.shape()[axis_] == 1) return compact;
    std::vector<std::int64_t> pads(2 * rank_);
    pads[axis_] = before;
    pads[rank_ + axis_] = after;
    return evaluate(Pad{Pad::Mode::edge}, {compact, integers(pads)});
  }

  const Graph& graph_;
  NodeId concat_;
  Patch& patch_;
  std::size_t rank_;
  std::size_t axis_;
  std::vector<NodeId> twins_;  ///< Those whose work an equal node of another strand does.
};

}  // namespace

void rejoin_slices(Graph& graph, Remarks& remarks) {
  bool changed = false;
  for (const NodeId concat : graph.find_all<Concat>()) {
    Patch patch(graph, "rejoin_slices");
    if (!Rejoining(graph, concat, patch).rewrite()) continue;
    graph.apply(std::move(patch));
    changed = true;
  }
  if (changed) remove_dead_nodes(graph, remarks);
}

}  // namespace qfuse::passes
