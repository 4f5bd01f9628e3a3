#include "passes/merge_attention.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "core/format.h"
#include "graph/patch.h"
#include "graph/permutation.h"
#include "passes/builders.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// Between a Softmax and either product. No spelling has as many.
constexpr int kMostStepsToProduct = 12;

struct Scaling {
  ValueId input;
  double factor;
};

std::optional<Scaling> as_scaling(const Graph& graph, NodeId id) {
  const Node& node = graph.node(id);
  if (!is<Mul, Div>(node.op)) return std::nullopt;
  const std::size_t side = is<Mul>(node.op) && graph.constant(node.inputs[0]) ? 0 : 1;
  const std::optional<double> number = single_number(graph, node.inputs[side]);
  const ValueId input = node.inputs[1 - side];
  if (!number || !std::isnormal(*number) || graph.shape(input) != graph.shape(graph.output(id)))
    return std::nullopt;
  return Scaling{input, is<Mul>(node.op) ? *number : 1 / *number};
}

bool keeps_numbers(const Graph& graph, NodeId id) {
  const Op& op = graph.node(id).op;
  return is_reshape(op) || (is<Cast>(op) && is_half_or_single(graph.type(graph.input(id, 0))) &&
                            is_half_or_single(graph.type(graph.output(id))));
}

bool multiplies_matrices(const Graph& graph, NodeId id) {
  const auto is_matrix = [&](ValueId side) { return graph.shape(side).size() >= 2; };
  return is<MatrixProduct>(graph.node(id).op) &&
         std::ranges::all_of(graph.node(id).inputs, is_matrix);
}

Shape stack_of(const Shape& shape) { return {shape.begin(), shape.end() - 2}; }

/// An operand's shape where the matrices of `whole`, to which it broadcasts, are counted by
/// `stack`. Nothing unless each axis of `stack` lies within one of `whole`.
std::optional<Shape> restacked(Shape operand, const Shape& whole, const Shape& stack) {
  operand.insert(operand.begin(), whole.size() - operand.size(), 1);
  Shape result;
  std::size_t axis = 0;
  std::int64_t left = 1;
  for (const std::int64_t extent : stack) {
    while (extent > 1 && left == 1) left = whole[axis++];
    if (left % extent != 0) return std::nullopt;
    left /= extent;
    result.push_back(extent > 1 && operand[axis - 1] > 1 ? extent : 1);
  }
  result.insert(result.end(), operand.end() - 2, operand.end());
  return result;
}

/// The nodes on one side of a Softmax, up to and with a product.
struct Side {
  struct Bias {
    ValueId value;
    double factor;
    Shape scores;  ///< The shape in which it is added.
  };

  std::vector<NodeId> nodes;
  std::string obstacle;  ///< If not empty, why it reaches no product.

  // Before the Softmax.
  double factor = 1;
  std::vector<Bias> biases;
  // After it.
  ValueId weights{};
  bool is_transposed = false;
  bool zeroes_nan_rows = false;

  NodeId product() const { return nodes.back(); }

  static Side stopped_at(const Graph& graph, NodeId node) {
    return {.obstacle =
                formatted("{} stands between the Softmax and a product", graph.describe(node))};
  }
  static Side needing(const Graph& graph, ValueId value) {
    return {.obstacle = formatted("'{}' is also needed elsewhere", graph.name(value))};
  }
};

Side follow_scores(const Graph& graph, ValueId value, Side side = {}) {
  const std::optional<NodeId> id = graph.producer(value);
  if (!id || !has_one_reader(graph, value)) return Side::needing(graph, value);
  if (std::ssize(side.nodes) == kMostStepsToProduct) return Side::stopped_at(graph, *id);
  const Node& node = graph.node(*id);
  side.nodes.push_back(*id);
  if (multiplies_matrices(graph, *id)) return side;
  if (keeps_numbers(graph, *id)) return follow_scores(graph, node.inputs[0], side);
  if (const std::optional<Scaling> scaling = as_scaling(graph, *id)) {
    side.factor *= scaling->factor;
    return follow_scores(graph, scaling->input, side);
  }
  Side found = Side::stopped_at(graph, *id);
  for (std::size_t i = is<Add>(node.op) ? 2 : is<Sub>(node.op) ? 1 : 0; i-- > 0;) {
    if (graph.shape(node.inputs[i]) != graph.shape(value)) continue;
    Side longer = side;
    longer.biases.push_back(
        {node.inputs[1 - i], is<Sub>(node.op) ? -side.factor : side.factor, graph.shape(value)});
    longer = follow_scores(graph, node.inputs[i], longer);
    if (longer.obstacle.empty()) found = longer;
  }
  return found;
}

/// Where(IsNaN(weights), 0, weights), with which PyTorch clears the rows that a mask hides
/// altogether. IsNaN is Not(Equal(x, x)) by now.
std::vector<NodeId> nan_guard_of(const Graph& graph, ValueId weights) {
  if (graph.use_count(weights) != 3 || graph.is_output(weights)) return {};
  for (const auto [where, input] : graph.uses(weights)) {
    const Node& node = graph.node(where);
    if (!is<Where>(node.op) || input != 2 || single_number(graph, node.inputs[1]) != 0) continue;
    const std::optional<NodeId> negation = graph.producer<Math>(node.inputs[0]);
    if (!negation || graph.op<Math>(*negation).kind != Math::Kind::negation) continue;
    const ValueId is_number = graph.input(*negation, 0);
    const std::optional<NodeId> test = graph.producer<Combine>(is_number);
    if (test && graph.op<Combine>(*test).kind == Combine::Kind::equal &&
        graph.node(*test).inputs == std::vector{weights, weights} &&
        has_one_reader(graph, is_number) && has_one_reader(graph, node.inputs[0]))
      return {*test, *negation, where};
  }
  return {};
}

Side follow_weights(const Graph& graph, ValueId value) {
  for (Side side;; value = graph.output(side.nodes.back())) {
    if (const std::vector<NodeId> guard = nan_guard_of(graph, value); !guard.empty()) {
      side.nodes.insert(side.nodes.end(), guard.begin(), guard.end());
      side.zeroes_nan_rows = true;
      continue;
    }
    if (!has_one_reader(graph, value)) return Side::needing(graph, value);
    const auto [id, input] = graph.uses(value).front();
    side.nodes.push_back(id);
    if (!side.is_transposed) side.weights = value;
    if (multiplies_matrices(graph, id) && input == (side.is_transposed ? 1 : 0)) return side;
    const std::size_t rank = graph.shape(value).size();
    const bool swaps = is<Transpose>(graph.node(id).op) && rank >= 2 &&
                       permutation_of(graph, id) == swapping_last_axes(rank);
    if (side.is_transposed || (!swaps && !keeps_numbers(graph, id)))
      return Side::stopped_at(graph, id);
    side.is_transposed = swaps;
  }
}

/// Whether a reader would take it for attention, whatever stands in between.
bool lies_between_products(const Graph& graph, NodeId softmax) {
  const auto finds_product = [&](auto neighbours) {
    std::vector<NodeId> nodes{softmax};
    for (std::size_t i = 0; i < nodes.size() && i < kMostStepsToProduct; ++i) {
      const Op& op = graph.node(nodes[i]).op;
      if (is<MatrixProduct>(op)) return true;
      if (!has_weights(op)) neighbours(nodes[i], nodes);
    }
    return false;
  };
  return finds_product([&](NodeId id, std::vector<NodeId>& nodes) {
           for (const ValueId input : graph.node(id).inputs)
             if (const auto producer = graph.producer(input)) nodes.push_back(*producer);
         }) &&
         finds_product([&](NodeId id, std::vector<NodeId>& nodes) {
           for (const Use use : graph.uses(graph.output(id))) nodes.push_back(use.node);
         });
}

class AttentionMerger {
 public:
  AttentionMerger(const Graph& graph, NodeId softmax)
      : graph_(graph),
        softmax_(softmax),
        before_(follow_scores(graph, graph.input(softmax, 0))),
        after_(follow_weights(graph, graph.output(softmax))),
        patch_(graph, "merge_attention") {}

  /// Empty if there is none.
  std::string obstacle() {
    if (!before_.obstacle.empty()) return before_.obstacle;
    if (!after_.obstacle.empty()) return after_.obstacle;
    const Shape& rows = graph_.shape(graph_.output(softmax_));
    const Softmax& op = graph_.op<Softmax>(softmax_);
    if (op.kind == Softmax::Kind::log || resolve_axis(op.axis, rows.size()) + 1 != rows.size() ||
        rows.back() != scores().back())
      return "it is no Softmax over the keys, the last axis of the scores";
    const std::int64_t head =
        std::max(graph_.shape(graph_.input(before_.product(), 0)).back(),
                 graph_.shape(result()).end()[after_.is_transposed ? -2 : -1]);
    if (head > Attention::kLargestHead)
      return formatted("a head has {} numbers, and the kernel takes {}", head,
                       Attention::kLargestHead);
    return choose_stack() ? "" : "its reshapes or broadcasts regroup the scores";
  }

  Patch merged() && {
    const NodeId first = before_.product();
    const Shape& weights = graph_.shape(after_.weights);
    std::vector<ValueId> inputs{
        factor_of(first, 0, false, scores()), factor_of(first, 1, true, scores()),
        factor_of(after_.product(), after_.is_transposed ? 0 : 1, after_.is_transposed, weights)};
    std::optional<ValueId> sum;
    for (const Side::Bias& bias : before_.biases)
      sum = sum ? add(Add{}, {*sum, scaled(bias)}) : scaled(bias);
    if (sum) inputs.push_back(*sum);
    const ValueId attention =
        add(Attention{graph_.type(result()), static_cast<float>(before_.factor),
                      after_.zeroes_nan_rows},
            inputs);
    const Shape& shape = graph_.shape(result());
    const Permutation swap = swapping_last_axes(shape.size());
    const ValueId rows =
        add_reshape(patch_, first, attention, after_.is_transposed ? permuted(shape, swap) : shape);
    patch_.replace(result(), after_.is_transposed ? add(transpose_by(swap), {rows}) : rows);

    spare_.push_back(softmax_);
    for (const Side* side : {&before_, &after_})
      spare_.insert(spare_.end(), side->nodes.begin(), side->nodes.end());
    for (const NodeId node : spare_) {
      if (node != first) patch_.absorb(node, attention);
      patch_.remove(node);
    }
    return std::move(patch_);
  }

 private:
  const Shape& scores() const { return graph_.shape(graph_.output(before_.product())); }
  ValueId result() const { return graph_.output(after_.product()); }

  ValueId add(Op op, std::vector<ValueId> inputs) {
    return patch_.add(before_.product(), std::move(op), std::move(inputs));
  }

  /// The finest way in which the nodes count the matrices, so that each bias is a broadcast.
  bool choose_stack() {
    std::vector<Shape> shapes{scores(), graph_.shape(after_.weights)};
    for (const Side::Bias& bias : before_.biases) shapes.push_back(bias.scores);
    const auto has_same_matrices = [&](const Shape& shape) {
      return shape.size() >= 2 && std::equal(shape.end() - 2, shape.end(), scores().end() - 2);
    };
    if (!std::ranges::all_of(shapes, has_same_matrices) ||
        stack_of(graph_.shape(result())) != stack_of(shapes[1]))
      return false;
    stack_ = stack_of(std::ranges::max(shapes, {}, &Shape::size));
    return stack_.size() <= Attention::kMostStackAxes &&
           std::ranges::all_of(shapes, [&](const Shape& shape) {
             return restacked(shape, shape, stack_).has_value();
           });
  }

  /// The half type that the result is rounded to at once, if any. FP32 then only served the sums.
  std::optional<DType> final_half() const {
    for (ValueId value = result(); has_one_reader(graph_, value);) {
      const NodeId reader = graph_.uses(value).front().node;
      value = graph_.output(reader);
      if (is<Cast>(graph_.node(reader).op) && is_half(graph_.type(value)))
        return graph_.type(value);
      if (!rearranges(reader)) break;
    }
    return std::nullopt;
  }

  bool rearranges(NodeId id) const {
    return is_reshape(graph_.node(id).op) || is<Transpose>(graph_.node(id).op);
  }

  /// `value` without a Cast from final_half() on its way, and without any factors if those may
  /// join the scale.
  ValueId stripped(ValueId value, bool takes_factors) {
    const std::optional<NodeId> id = graph_.producer(value);
    if (!id || !graph_.is_run_time(value) || !has_one_reader(graph_, value)) return value;
    const ValueId input = graph_.input(*id, 0);
    if (is<Cast>(graph_.node(*id).op) && graph_.type(input) == final_half()) {
      spare_.push_back(*id);
      return input;
    }
    if (const auto scaling = takes_factors ? as_scaling(graph_, *id) : std::nullopt) {
      before_.factor *= scaling->factor;
      spare_.push_back(*id);
      return stripped(scaling->input, true);
    }
    const ValueId inner = rearranges(*id) ? stripped(input, takes_factors) : input;
    if (inner == input) return value;
    patch_.remove(*id);
    return patch_.add_copy(*id, inner);
  }

  ValueId factor_of(NodeId product, std::size_t side, bool swaps, const Shape& whole) {
    const ValueId given = graph_.input(product, side);
    return matrices(stripped(given, product == before_.product()), graph_.shape(given), swaps,
                    whole);
  }

  ValueId matrices(ValueId value, Shape shape, bool swaps, const Shape& whole) {
    if (swaps) {
      const Permutation axes = swapping_last_axes(shape.size());
      value = add(transpose_by(axes), {value});
      shape = permuted(shape, axes);
    }
    const Shape wanted = restacked(shape, whole, stack_).value();
    return wanted == shape ? value : add_reshape(patch_, before_.product(), value, wanted);
  }

  /// As FP32, if it takes part in any arithmetic.
  ValueId scaled(const Side::Bias& bias) {
    ValueId value = matrices(bias.value, graph_.shape(bias.value), false, bias.scores);
    if (graph_.type(bias.value) != DType::f32 && (bias.factor != 1 || before_.biases.size() > 1))
      value = add(Cast{DType::f32}, {value});
    if (bias.factor == 1) return value;
    const std::vector factor{static_cast<float>(bias.factor)};
    return add(Mul{}, {value, patch_.add_constant(from_floats(DType::f32, {}, factor))});
  }

  const Graph& graph_;
  NodeId softmax_;
  Side before_;
  Side after_;
  Shape stack_;
  std::vector<NodeId> spare_;
  Patch patch_;
};

}  // namespace

void merge_attention(Graph& graph, Remarks& remarks) {
  for (const NodeId id : graph.find_all<Softmax>()) {
    if (!graph.is_run_time(graph.output(id))) continue;
    AttentionMerger merger(graph, id);
    const std::string obstacle = merger.obstacle();
    if (obstacle.empty())
      graph.apply(std::move(merger).merged());
    else if (lies_between_products(graph, id))
      remarks.missed(
          {{graph.node(id).name},
           formatted("{} is not fused with its products as attention: {}", graph.describe(id),
                     obstacle),
           "write it as scaled_dot_product_attention does, with a mask that is added, and "
           "no Q/DQ on the scores or the weights"});
  }
}

}  // namespace qfuse::passes
