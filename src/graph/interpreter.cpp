#include "graph/interpreter.h"

#include <algorithm>

#include "core/error.h"
#include "core/interrupt.h"
#include "graph/bind.h"
#include "graph/infer.h"

namespace qfuse::graph {
namespace {

ValueId value_named(const Graph& graph, const std::string& name) {
  const std::optional<ValueId> value = graph.find_value(name);
  if (!value) fail("the graph has no value '{}'", name);
  return *value;
}

Operand operand(std::string name, const Tensor& tensor) {
  return {{std::move(name), tensor.type(), tensor.shape(), tensor}};
}

class Interpreter {
 public:
  explicit Interpreter(const Graph& graph)
      : graph_(graph), held_(graph.value_limit()), reads_left_(graph.value_limit()) {}

  Tensors run(const Tensors& known, const std::vector<std::string>& keep) {
    for (const auto& [name, tensor] : known) hold(value_named(graph_, name), tensor);
    for (const std::string& name : keep) ++reads_left_[index_of(value_named(graph_, name))];
    for (const NodeId node : needed_nodes()) run_node(node);
    Tensors results;
    for (const std::string& name : keep) results[name] = read(value_named(graph_, name));
    return results;
  }

 private:
  void hold(ValueId value, const Tensor& tensor) {
    if (tensor.type() != graph_.type(value))
      fail("'{}' is {}, but the model expects {}", graph_.name(value), to_string(tensor.type()),
           to_string(graph_.type(value)));
    held_[index_of(value)] = tensor;
  }

  /// Also counts their reads.
  std::vector<NodeId> needed_nodes() {
    std::vector<NodeId> needed;
    const std::vector<NodeId> all = graph_.nodes();
    for (auto node = all.rbegin(); node != all.rend(); ++node) {
      const std::size_t result = index_of(graph_.output(*node));
      if (reads_left_[result] == 0 || held_[result]) continue;
      needed.push_back(*node);
      for (const ValueId input : graph_.node(*node).inputs) ++reads_left_[index_of(input)];
    }
    std::ranges::reverse(needed);
    return needed;
  }

  Tensor read(ValueId value) {
    std::optional<Tensor>& held = held_[index_of(value)];
    if (!held && !graph_.constant(value)) fail("the input '{}' is missing", graph_.name(value));
    Tensor tensor = held ? *held : *graph_.constant(value);
    if (--reads_left_[index_of(value)] == 0) held.reset();
    return tensor;
  }

  void run_node(NodeId node) {
    poll_interrupt();
    Operands operands;
    for (const ValueId input : graph_.node(node).inputs)
      operands.push_back(operand(graph_.name(input), read(input)));
    try {
      hold(graph_.output(node), result_of(graph_.node(node).op, operands));
    } catch (const Error& error) {
      fail("{}: {}", graph_.describe(node), error.what());
    }
  }

  const Graph& graph_;
  std::vector<std::optional<Tensor>> held_;
  std::vector<std::size_t> reads_left_;
};

}  // namespace

Tensors interpret(const Graph& graph, const Tensors& inputs) {
  std::vector<std::string> outputs;
  for (const Port& output : graph.outputs()) outputs.push_back(graph.name(output.value));
  return interpret(graph, inputs, outputs);
}

Tensors interpret(const Graph& graph, const Tensors& inputs, const std::vector<std::string>& keep) {
  for (const auto& [name, tensor] : inputs) check_input_name(graph, name);
  for (const Port& input : graph.inputs()) {
    if (const auto given = inputs.find(graph.name(input.value)); given != inputs.end())
      check_input_shape(graph, input, given->second.shape());
  }
  return interpret_from(graph, inputs, keep);
}

Tensors interpret_from(const Graph& graph, const Tensors& known,
                       const std::vector<std::string>& keep) {
  return Interpreter(graph).run(known, keep);
}

Tensor evaluate(const Op& op, const std::vector<Tensor>& inputs) {
  Operands operands;
  for (const Tensor& input : inputs)
    operands.push_back(operand(formatted("input {}", operands.size()), input));
  return result_of(op, operands);
}

}  // namespace qfuse::graph
