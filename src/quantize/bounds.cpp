#include "quantize/bounds.h"

#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "graph/reshapes.h"
#include "quantize/roles.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

constexpr double kUnbounded = -HUGE_VAL;
constexpr std::int64_t kMostGains = 1 << 14;  // Larger constants are weights.
// The minima of the activations that dip below zero.
constexpr double kLowestSwish = -0.2785;
constexpr double kLowestHardSwish = -0.375;
constexpr double kLowestGelu = -0.1701;
constexpr double kLowestMish = -0.3089;

class LowerBound {
 public:
  LowerBound(const Graph& graph, NodeId node, const std::vector<double>& bounds)
      : graph_(graph), node_(node), bounds_(bounds) {}

  double operator()(const auto& /*op*/) const {
    const Node& node = graph_.node(node_);
    // Windows may take in padding, and a Resize may extrapolate or overshoot.
    if (is_pool(graph_, node_) && !is<Resize>(node.op)) return std::min(of(0), 0.0);
    if (!selects(node.op)) return kUnbounded;
    double lowest = HUGE_VAL;
    for (const ValueId input : moved_inputs(node)) lowest = std::min(lowest, of(input));
    return lowest;
  }

  double operator()(const Relu& /*op*/) const { return 0; }
  double operator()(const Sigmoid& /*op*/) const { return 0; }
  double operator()(const HardSigmoid& /*op*/) const { return 0; }
  double operator()(const Softplus& /*op*/) const { return 0; }
  double operator()(const HardSwish& /*op*/) const { return kLowestHardSwish; }
  double operator()(const Gelu& /*op*/) const { return kLowestGelu; }
  double operator()(const Mish& /*op*/) const { return kLowestMish; }
  double operator()(const Add& /*op*/) const { return of(0) + of(1); }

  double operator()(const Swish& op) const {
    return op.alpha > 0 ? kLowestSwish / op.alpha : kUnbounded;
  }

  double operator()(const Softmax& op) const {
    return op.kind == Softmax::Kind::plain ? 0 : kUnbounded;
  }

  double operator()(const Cast& /*op*/) const { return of(0) >= 0 ? 0 : kUnbounded; }

  double operator()(const Clip& /*op*/) const {
    return std::min(std::max(of(0), of(1)), graph_.optional_input(node_, 2) ? of(2) : HUGE_VAL);
  }

  double operator()(const Pad& /*op*/) const {
    return std::min(of(0), graph_.optional_input(node_, 2) ? of(2) : 0);
  }

  double operator()(const Resize& op) const {
    const bool stays_within =
        op.mode != Resize::Mode::cubic && op.coordinates != Resize::Coordinates::tf_crop_and_resize;
    return stays_within ? of(0) : kUnbounded;
  }

  double operator()(const Combine& op) const {
    if (op.kind == Combine::Kind::max) return std::max(of(0), of(1));
    return op.kind == Combine::Kind::min ? std::min(of(0), of(1)) : kUnbounded;
  }

  double operator()(const Div& /*op*/) const { return of(0) >= 0 && of(1) >= 0 ? 0 : kUnbounded; }

  double operator()(const Mul& /*op*/) const {
    const ValueId a = graph_.input(node_, 0);
    const ValueId b = graph_.input(node_, 1);
    return of(a) >= 0 && of(b) >= 0 ? 0 : std::max(gated(a, b), gated(b, a));
  }

 private:
  double of(ValueId value) const { return bounds_[index_of(value)]; }
  double of(std::size_t input) const {
    const std::optional<ValueId> value = graph_.optional_input(node_, input);
    return value ? of(*value) : kUnbounded;
  }

  /// Of x * gate.
  double gated(ValueId x, ValueId gate) const {
    const std::optional<NodeId> node = graph_.producer(gate);
    if (!node || !is<Sigmoid, HardSigmoid>(graph_.node(*node).op)) return kUnbounded;
    if (graph_.input(*node, 0) != x) return std::min(of(x), 0.0);
    const auto* hard = std::get_if<HardSigmoid>(&graph_.node(*node).op);
    if (!hard) return kLowestSwish;
    return hard->alpha > 0 ? -hard->beta * hard->beta / (4.0 * hard->alpha) : kUnbounded;
  }

  const Graph& graph_;
  NodeId node_;
  const std::vector<double>& bounds_;
};

}  // namespace

std::vector<double> lower_bounds(const Graph& graph) {
  std::vector<double> bounds(graph.value_limit(), kUnbounded);
  for (std::size_t i = 0; i < bounds.size(); ++i) {
    const auto value = static_cast<ValueId>(i);
    const Tensor* constant = graph.constant(value);
    if (graph.type(value) == DType::u8) bounds[i] = 0;
    if (constant && constant->size() > 0 && constant->size() <= kMostGains)
      bounds[i] = std::ranges::min(to_floats(*constant));
  }
  for (const NodeId node : graph.nodes())
    bounds[index_of(graph.output(node))] =
        std::visit(LowerBound(graph, node, bounds), graph.node(node).op);
  return bounds;
}

}  // namespace qfuse::quantizer
