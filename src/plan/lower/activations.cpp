#include "plan/lower/activations.h"

#include <cmath>
#include <numbers>

#include "core/error.h"
#include "core/overloaded.h"
#include "plan/lower/parameters.h"

namespace qfuse::plan {
namespace {

using Function = Curve::Function;

struct Activations {
  const graph::Graph& graph;
  graph::NodeId node;
  const Formula& x;
  EpilogueBuilder& epilogue;

  Formula operator()(const graph::Relu&) const { return epilogue.clamp(x, 0, HUGE_VAL); }
  Formula operator()(const graph::LeakyRelu& op) const { return epilogue.leak(x, {op.alpha}); }
  Formula operator()(const graph::HardSwish&) const { return epilogue.hard_swish(x); }
  Formula operator()(const graph::Sigmoid&) const { return sigmoid(1); }
  Formula operator()(const graph::Tanh&) const { return epilogue.curve(x, Function::tanh); }
  Formula operator()(const graph::Erf&) const { return epilogue.curve(x, Function::erf); }
  Formula operator()(const graph::Softplus&) const { return epilogue.curve(x, Function::softplus); }
  Formula operator()(const graph::Mish&) const { return epilogue.curve(x, Function::mish); }
  Formula operator()(const graph::Pow&) const { return epilogue.power(x, parameter(1, 1)); }

  Formula operator()(const graph::Clip&) const {
    return epilogue.clamp(x, parameter(1, -HUGE_VAL), parameter(2, HUGE_VAL));
  }

  Formula operator()(const graph::HardSigmoid& op) const {
    return epilogue.clamp(epilogue.affine(x, {op.alpha}, {op.beta}), 0, 1);
  }

  Formula operator()(const graph::Gelu& op) const {
    const bool is_exact = op.approximation == graph::Gelu::Approximation::none;
    return epilogue.curve(x, is_exact ? Function::gelu : Function::gelu_tanh);
  }

  Formula operator()(const graph::Swish& op) const {
    if (!is_tame(op.alpha)) return epilogue.multiply(x, sigmoid(op.alpha));
    return scaled(epilogue.curve(scaled(x, op.alpha / 2.0), Function::swish), 1.0 / op.alpha);
  }

  Formula sigmoid(double steepness) const {
    return epilogue.curve(scaled(x, -steepness * std::numbers::log2e), Function::logistic);
  }

  Formula scaled(const Formula& value, double scale) const {
    return epilogue.affine(value, {scale}, {0});
  }

  double parameter(std::size_t input, double absent) const {
    const std::optional<graph::ValueId> value = graph.optional_input(node, input);
    return value ? constant_numbers(graph, *value).front() : absent;
  }
};

}  // namespace

Formula apply_activation(const graph::Graph& graph, graph::NodeId node, const Formula& x,
                         EpilogueBuilder& epilogue) {
  const Activations activations{graph, node, x, epilogue};
  return std::visit(Overloaded{[&](const graph::Unary auto& op) { return activations(op); },
                               [](const auto&) -> Formula { bug("the operator is not unary"); }},
                    graph.node(node).op);
}

}  // namespace qfuse::plan
