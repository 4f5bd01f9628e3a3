#include "graph/graph.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "core/error.h"
#include "graph/infer.h"
#include "graph/order.h"

namespace qfuse::graph {
namespace {

// Shape arithmetic in floats has a number or two for each axis. Weights wait for the passes.
constexpr std::int64_t kMostArithmeticFloats = 64;

/// Whether later shapes may depend on the elements of this result, and those can be computed.
bool is_shape_arithmetic(const Op& op, const Operands& inputs, const Value& result) {
  const auto is_known = [](const Operand& input) { return input.constant.has_value(); };
  const bool counts =
      result.type == DType::i64 || result.type == DType::i32 || result.type == DType::boolean;
  return is<ShapeOf>(op) || (std::ranges::all_of(inputs, is_known) &&
                             (counts || element_count(result.shape) <= kMostArithmeticFloats));
}

bool decides_size(const Op& op, const Operands& inputs) {
  if (const auto* part = std::get_if<Part>(&op)) return part->is_run_time && part->decides_size;
  return is<Slice, TopK, Resize, Expand, Range>(op) &&
         std::ranges::any_of(std::span(inputs).subspan(signature(op).first_parameter),
                             &Operand::run_time);
}

}  // namespace

std::string describe(const DeclaredShape& shape) {
  if (!shape) return "any shape";
  if (shape->empty()) return "scalar";
  std::string text;
  for (const auto& [extent, symbol] : *shape) {
    const std::string open = symbol.empty() ? "?" : symbol;
    text += (extent ? std::to_string(*extent) : open) + "x";
  }
  text.pop_back();
  return text;
}

ValueId Graph::add_input(std::string name, DType type, DeclaredShape declared) {
  const ValueId id = add_value({.name = std::move(name), .type = type});
  values_.back().run_time = true;
  inputs_.push_back({id, std::move(declared)});
  has_shapes_ = false;
  return id;
}

ValueId Graph::add_argument(Value value, bool run_time, DeclaredShape declared) {
  const ValueId id = add_value(std::move(value));
  values_.back().run_time = run_time;
  inputs_.push_back({id, std::move(declared)});
  return id;
}

ValueId Graph::add_constant(std::string name, Tensor tensor) {
  return add_value({std::move(name), tensor.type(), tensor.shape(), std::move(tensor)});
}

ValueId Graph::add_node(std::string name, Op op, std::vector<ValueId> inputs,
                        std::string result_name, std::vector<std::string> absorbed) {
  const Operands operands = operands_of(*this, inputs);
  const ValueId result =
      add_value({.name = std::move(result_name), .type = infer_type(op, operands)});
  const auto id = static_cast<NodeId>(nodes_.size());
  values_.back().producer = id;
  values_.back().value.is_sequence =
      is<Part>(op) ? std::get<Part>(op).is_sequence : is<Identity>(op) && operands[0].is_sequence;
  values_.back().depends_on_sizes =
      decides_size(op, operands) ||
      std::ranges::any_of(inputs, [&](ValueId input) { return depends_on_sizes(input); });
  values_.back().run_time = result_is_run_time(op, operands);
  nodes_.push_back({.node = {std::move(name), std::move(op), std::move(inputs), {result}},
                    .use_positions = std::vector<std::size_t>(operands.size())});
  for (std::size_t i = 0; i < operands.size(); ++i) link({id, i});
  for (std::string& other : absorbed) absorb(id, std::move(other));
  if (has_shapes_) infer_result(id);
  return result;
}

void Graph::add_output(ValueId value, DeclaredShape declared) {
  if (!std::exchange(values_[index_of(value)].is_output, true))
    outputs_.push_back({value, std::move(declared)});
}

void Graph::set_input_shapes(const std::vector<Shape>& shapes) {
  ensure(shapes.size() == inputs_.size(), "set_input_shapes needs one shape for each input");
  for (std::size_t i = 0; i < shapes.size(); ++i)
    values_[index_of(inputs_[i].value)].value.shape = shapes[i];
  for (const NodeId id : nodes()) infer_result(id);
  has_shapes_ = true;
}

void Graph::set_shapes(std::vector<Inferred> by_value) {
  for (std::size_t i = 0; i < values_.size(); ++i) {
    ValueSlot& slot = values_[i];
    if (slot.value.constant) continue;
    slot.value.shape = std::move(by_value[i].shape);
    slot.arithmetic = std::move(by_value[i].elements);
  }
  has_shapes_ = true;
}

std::vector<NodeId> Graph::nodes() const {
  std::vector<std::size_t> present;
  for (std::size_t i = 0; i < nodes_.size(); ++i)
    if (!nodes_[i].removed) present.push_back(i);
  const auto input_count = [&](std::size_t i) {
    return nodes_[i].removed ? 0 : nodes_[i].node.inputs.size();
  };
  const auto source = [&](std::size_t i, std::size_t number) {
    const std::optional<NodeId> id = producer(nodes_[i].node.inputs[number]);
    return id ? std::optional(index_of(*id)) : std::nullopt;
  };
  std::vector<NodeId> order;
  for (const std::size_t i : dependency_order(nodes_.size(), present, input_count, source))
    order.push_back(static_cast<NodeId>(i));
  return order;
}

std::optional<ValueId> Graph::optional_input(NodeId id, std::size_t number) const {
  if (number >= node(id).inputs.size()) return std::nullopt;
  return input(id, number);
}

std::string Graph::describe(NodeId id) const {
  return formatted("{} '{}'", signature(node(id).op).name, node(id).name);
}

const Tensor* Graph::constant(ValueId id) const {
  const std::optional<Tensor>& elements = value(id).constant;
  return elements ? &*elements : nullptr;
}

const Tensor* Graph::known(ValueId id) const {
  const std::optional<Tensor>& elements = values_[index_of(id)].arithmetic;
  return elements ? &*elements : constant(id);
}

std::optional<ValueId> Graph::find_value(const std::string& name) const {
  const auto found = names_.find(name);
  if (found == names_.end() || values_[index_of(found->second)].removed) return std::nullopt;
  return found->second;
}

ValueId Graph::add_value(Value value) {
  const auto id = static_cast<ValueId>(values_.size());
  if (!names_.emplace(value.name, id).second) fail("two values are named '{}'", value.name);
  values_.push_back({std::move(value)});
  return id;
}

void Graph::infer_result(NodeId id) {
  const Op& op = node(id).op;
  const Operands operands = operands_of(*this, node(id).inputs);
  ValueSlot& result = values_[index_of(output(id))];
  result.arithmetic.reset();
  try {
    result.value.shape = infer_shape(op, operands);
    if (is_shape_arithmetic(op, operands, result.value))
      result.arithmetic = result_of(op, operands);
  } catch (const Error& error) {
    fail("{}: {}", describe(id), error.what());
  }
}

void Graph::absorb(NodeId heir, std::string name) {
  NodeSlot& slot = nodes_[index_of(heir)];
  if (name != slot.node.name && slot.absorbed.insert(name).second)
    slot.node.absorbed.push_back(std::move(name));
}

void Graph::link(Use use) {
  std::vector<Use>& uses = values_[index_of(input(use.node, use.input))].uses;
  nodes_[index_of(use.node)].use_positions[use.input] = uses.size();
  uses.push_back(use);
}

void Graph::unlink(Use use) {
  std::vector<Use>& uses = values_[index_of(input(use.node, use.input))].uses;
  const std::size_t position = nodes_[index_of(use.node)].use_positions[use.input];
  const Use last = uses.back();
  uses[position] = last;
  nodes_[index_of(last.node)].use_positions[last.input] = position;
  uses.pop_back();
}

}  // namespace qfuse::graph
