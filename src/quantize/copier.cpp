#include "quantize/copier.h"

#include <utility>

#include "core/elements.h"
#include "core/format.h"
#include "graph/verify.h"

namespace qfuse::quantizer {

using namespace graph;

Copier::Copier(const Graph& source) : source_(source) {
  graph_.metadata() = source.metadata();
  for (const auto& [value, declared] : source.inputs())
    shared_[value] = graph_.add_input(source.name(value), source.type(value), declared);
  for (const NodeId node : source.nodes()) source_node_names_.insert(source.node(node).name);
}

ValueId Copier::copy_of(ValueId value, const Copies& copies) {
  if (source_.producer(value)) return copies.at(value);
  if (!shared_.contains(value))
    shared_[value] = graph_.add_constant(source_.name(value), *source_.constant(value));
  return shared_.at(value);
}

ValueId Copier::add_like(NodeId original, Op op, std::vector<ValueId> inputs,
                         const std::string& result_name) {
  // The steps of an operator that the importer took apart have one name, which ONNX forbids.
  const std::string& own = source_.node(original).name;
  const std::string name = node_names_.insert(own).second ? own : new_name(own);
  return graph_.add_node(name, std::move(op), std::move(inputs), result_name);
}

ValueId Copier::add_node(const std::string& name, Op op, std::vector<ValueId> inputs,
                         const std::string& result_name) {
  const std::string fresh = new_name(name);
  return graph_.add_node(fresh, std::move(op), std::move(inputs),
                         result_name.empty() ? fresh : result_name);
}

ValueId Copier::add_constant(const std::string& name, Tensor tensor) {
  return graph_.add_constant(new_name(name), std::move(tensor));
}

ValueId Copier::as_type(DType type, ValueId value) {
  if (graph_.type(value) == type) return value;
  return add_node(formatted("{}_{}", graph_.name(value), to_string(type)), Cast{type}, {value});
}

std::string Copier::name_for_copy(ValueId value) {
  const std::string& name = source_.name(value);
  return graph_.find_value(name) ? new_name(name) : name;
}

std::string Copier::new_name(const std::string& hint) {
  std::string name = hint;
  while (node_names_.contains(name) || source_node_names_.contains(name) ||
         graph_.find_value(name) || source_.find_value(name))
    name = formatted("{}#{}", hint, ++last_numbers_[hint] + 1);
  return *node_names_.insert(name).first;
}

Derived Copier::finish(Copies copies) && {
  for (const auto& [value, declared] : source_.outputs())
    graph_.add_output(copy_of(value, copies), declared);
  for (const Port& input : source_.inputs()) copies[input.value] = shared_.at(input.value);
  verify(graph_, "quantize");
  return {std::move(graph_), std::move(copies)};
}

Tensor along_axis(DType type, std::span<const double> numbers, std::int64_t axis) {
  Shape shape(-axis, 1);
  shape.front() = std::ssize(numbers);
  return from_floats(type, shape, std::vector<float>(numbers.begin(), numbers.end()));
}

}  // namespace qfuse::quantizer
