#include "passes/merge_activations.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "core/elements.h"
#include "graph/interpreter.h"
#include "graph/patch.h"

namespace qfuse::passes {

using namespace graph;

namespace {

/// The constant coefficient comes first.
using Cubic = std::array<double, 4>;

constexpr Cubic kVariable{0, 1};
constexpr double kGeluSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;

/// More than any spelling has, and a bound on the work for one product.
constexpr std::size_t kMostNodes = 16;

/// As far as constants that were written with seven digits allow.
bool is_close(double a, double b) { return std::abs(a - b) <= 1e-6 * std::abs(b); }

bool matches(const std::optional<Cubic>& found, const Cubic& wanted) {
  return found && std::ranges::equal(*found, wanted, is_close);
}

Cubic plus_times(Cubic a, const Cubic& b, double factor) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += factor * b[i];
  return a;
}

std::optional<Cubic> product(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (std::size_t i = 0; i < a.size(); ++i)
    for (std::size_t j = 0; j < b.size(); ++j) {
      if (i + j < result.size())
        result[i + j] += a[i] * b[j];
      else if (a[i] != 0 && b[j] != 0)
        return std::nullopt;
    }
  return result;
}

/// gain * op(inputs).
struct Activation {
  Op op;
  ValueId x;
  double gain = 1;
  std::optional<Tensor> slopes;
};

/// Reads the nodes before one Mul or Add, and keeps a list of those that the activation replaces.
class Matcher {
 public:
  explicit Matcher(const Graph& graph) : graph_(graph) {}

  /// A multiple of x, times a gate that depends on x alone.
  std::optional<Activation> gated(ValueId factor, ValueId gate) {
    const ValueId x = before_scalars(factor);
    const ValueId curve = before_scalars(gate);
    const std::optional<Cubic> multiple = cubic_in(x, factor);
    const std::optional<Cubic> line = cubic_in(curve, gate);
    const std::optional<NodeId> node = claim(curve);
    if (!node || !line || !multiple || !matches(multiple, {0, (*multiple)[1]})) return std::nullopt;

    const auto [offset, slope] = std::pair((*line)[0], (*line)[1]);
    std::optional<Activation> found;
    if (offset == 0)
      found = plain_gate(x, *node);
    else if (is_close(offset, slope))
      found = gate_plus_one(x, *node);
    if (found) found->gain *= (*multiple)[1] * slope;
    return found;
  }

  /// Relu(x) + constant * Relu(-x), as Keras has it.
  std::optional<Activation> two_relus(ValueId positive, ValueId negative) {
    const std::optional<NodeId> relu = claim<Relu>(positive);
    const std::optional<NodeId> scaling = claim<Mul>(negative);
    if (!relu || !scaling) return std::nullopt;
    const std::size_t side = graph_.constant(graph_.input(*scaling, 0)) ? 0 : 1;
    const Tensor* factors = graph_.constant(graph_.input(*scaling, side));
    const std::optional<NodeId> mirrored = claim<Relu>(graph_.input(*scaling, 1 - side));
    const ValueId x = graph_.input(*relu, 0);
    if (!factors || !mirrored || !matches(cubic_in(x, graph_.input(*mirrored, 0)), {0, -1}))
      return std::nullopt;
    return Activation{PRelu{}, x, 1, evaluate(Sub{}, {Tensor(factors->type(), {}), *factors})};
  }

  const std::vector<NodeId>& claimed() const { return claimed_; }

 private:
  /// The activation x * node.
  std::optional<Activation> plain_gate(ValueId x, NodeId node) {
    const Op& op = graph_.node(node).op;
    if (is<Tanh>(op)) {
      const std::optional<NodeId> softplus = claim<Softplus>(graph_.input(node, 0));
      if (!softplus || graph_.input(*softplus, 0) != x) return std::nullopt;
      return Activation{Mish{}, x};
    }
    const std::optional<Cubic> argument = cubic_in(x, graph_.input(node, 0));
    if (!argument) return std::nullopt;
    constexpr Cubic kHardGate{0.5, 1.0 / 6};
    if (const auto alpha = static_cast<float>((*argument)[1]);
        is<Sigmoid>(op) && matches(argument, {0, alpha}))
      return Activation{Swish{alpha}, x};
    if (const auto* hard = std::get_if<HardSigmoid>(&op);
        hard && matches(plus_times({hard->beta}, *argument, hard->alpha), kHardGate))
      return Activation{HardSwish{}, x};
    if (is<Clip>(op) && graph_.node(node).inputs.size() == 3 &&
        scalar(graph_.input(node, 1)) == 0) {
      const double highest = scalar(graph_.input(node, 2)).value_or(0);
      if (highest > 0 && matches(plus_times({}, *argument, 1 / highest), kHardGate))
        return Activation{HardSwish{}, x, highest};
    }
    return std::nullopt;
  }

  /// The activation x * (node + 1).
  std::optional<Activation> gate_plus_one(ValueId x, NodeId node) {
    const Op& op = graph_.node(node).op;
    const std::optional<Cubic> argument = cubic_in(x, graph_.input(node, 0));
    if (is<Erf>(op) && matches(argument, {0, 1 / std::numbers::sqrt2}))
      return Activation{Gelu{}, x, 2};
    if (is<Tanh>(op) && matches(argument, {0, kGeluSlope, 0, 0.044715 * kGeluSlope}))
      return Activation{Gelu{Gelu::Approximation::tanh}, x, 2};
    return std::nullopt;
  }

  std::optional<Cubic> cubic_in(ValueId x, ValueId value) {
    if (value == x) return kVariable;
    if (const std::optional<double> number = scalar(value)) return Cubic{*number};
    const std::optional<NodeId> node = claim<Add, Sub, Mul, Div, Pow>(value);
    if (!node) return std::nullopt;
    const Op& op = graph_.node(*node).op;
    const std::optional<Cubic> a = cubic_in(x, graph_.input(*node, 0));
    const std::optional<Cubic> b = cubic_in(x, graph_.input(*node, 1));
    if (!a || !b) return std::nullopt;
    if (is<Add, Sub>(op)) return plus_times(*a, *b, is<Add>(op) ? 1 : -1);
    if (is<Mul>(op)) return product(*a, *b);
    const std::optional<double> number = scalar(graph_.input(*node, 1));
    if (is<Div>(op) && number) return plus_times({}, *a, 1 / *number);
    if (is<Pow>(op) && number == 2) return product(*a, *a);
    if (is<Pow>(op) && number == 3 && *a == kVariable) return Cubic{0, 0, 0, 1};
    return std::nullopt;
  }

  /// What `value` is before arithmetic with single numbers.
  ValueId before_scalars(ValueId value) const {
    for (std::size_t steps = 0; steps < kMostNodes; ++steps) {
      const std::optional<NodeId> node = private_producer(value);
      if (!node || !is<Add, Sub, Mul, Div>(graph_.node(*node).op)) break;
      const std::size_t side = scalar(graph_.input(*node, 1)) ? 1 : 0;
      if (!scalar(graph_.input(*node, side))) break;
      value = graph_.input(*node, 1 - side);
    }
    return value;
  }

  std::optional<double> scalar(ValueId value) const {
    const Tensor* tensor = graph_.constant(value);
    if (!tensor || tensor->size() != 1) return std::nullopt;
    return read_element(tensor->bytes().data(), tensor->type(), 0);
  }

  /// Nothing if the value is needed elsewhere too.
  std::optional<NodeId> private_producer(ValueId value) const {
    const bool is_private = graph_.use_count(value) == 1 && !graph_.is_output(value);
    return is_private ? graph_.producer(value) : std::nullopt;
  }

  /// The producer of `value`, if it can go and is of one of these operators, or none is given.
  template <class... Kinds>
  std::optional<NodeId> claim(ValueId value) {
    const std::optional<NodeId> node = private_producer(value);
    if (!node || claimed_.size() == kMostNodes ||
        (sizeof...(Kinds) > 0 && !is<Kinds...>(graph_.node(*node).op)))
      return std::nullopt;
    return claimed_.emplace_back(*node);
  }

  const Graph& graph_;
  std::vector<NodeId> claimed_;
};

/// Tries the operands of `last` in one order.
bool merge(Graph& graph, NodeId last, ValueId first, ValueId second) {
  Matcher matcher(graph);
  const std::optional<Activation> found = is<Mul>(graph.node(last).op)
                                              ? matcher.gated(first, second)
                                              : matcher.two_relus(first, second);
  const ValueId old = graph.output(last);
  if (!found || graph.shape(found->x) != graph.shape(old)) return false;
  const Tensor gain = from_floats(graph.type(old), {}, std::array{static_cast<float>(found->gain)});
  if (!is_close(to_floats(gain).front(), found->gain)) return false;

  Patch patch(graph, "merge_activations");
  std::vector inputs{found->x};
  if (found->slopes) inputs.push_back(patch.add_constant(*found->slopes));
  ValueId result = patch.add(last, found->op, inputs);
  for (const NodeId node : matcher.claimed()) {
    patch.absorb(node, result);
    patch.remove(node);
  }
  if (!is_close(found->gain, 1))
    result = patch.add(last, Mul{}, {result, patch.add_constant(gain)});
  patch.replace(old, result);
  patch.remove(last);
  graph.apply(std::move(patch));
  return true;
}

}  // namespace

void merge_activations(Graph& graph, Remarks& /*remarks*/) {
  for (const NodeId node : graph.find_all<Mul, Add>()) {
    const ValueId a = graph.input(node, 0);
    const ValueId b = graph.input(node, 1);
    if (graph.is_run_time(a) && graph.is_run_time(b) && !merge(graph, node, a, b))
      merge(graph, node, b, a);
  }
}

}  // namespace qfuse::passes
