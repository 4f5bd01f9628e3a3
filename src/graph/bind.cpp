#include "graph/bind.h"

#include <algorithm>

#include "core/error.h"

namespace qfuse::graph {
namespace {

Shape fixed_shape(const Graph& graph, const Port& input) {
  const auto is_fixed = [](const Dimension& dimension) { return dimension.extent.has_value(); };
  if (!input.declared || !std::ranges::all_of(*input.declared, is_fixed))
    fail(
        "the input '{0}' has no fixed shape: the model declares {1}\n"
        "  help: give one, as in --shape {0}=1x3x224x224",
        graph.name(input.value), describe(input.declared));
  Shape shape;
  for (const Dimension& dimension : *input.declared) shape.push_back(dimension.extent.value_or(0));
  return shape;
}

bool admits(const Dimension& declared, std::int64_t extent) {
  return declared.extent.value_or(extent) == extent;
}

}  // namespace

void check_input_name(const Graph& graph, const std::string& name) {
  const std::optional<ValueId> value = graph.find_value(name);
  if (value && !graph.producer(*value) && !graph.constant(*value)) return;
  std::string names;
  for (const Port& input : graph.inputs())
    names += formatted("{}'{}'", names.empty() ? "" : ", ", graph.name(input.value));
  fail("the model has no input '{}'; its inputs are: {}", name, names);
}

void check_input_shape(const Graph& graph, const Port& input, const Shape& shape) {
  const std::string& name = graph.name(input.value);
  if (input.declared && !std::ranges::equal(*input.declared, shape, admits))
    fail("the input '{}' has shape {}, but the model expects {}", name, to_string(shape),
         describe(input.declared));
  if (element_count(shape) == 0)
    fail("the input '{}' has shape {}; expected at least one element", name, to_string(shape));
}

std::vector<Shape> shapes_in_order(const Graph& graph, const InputShapes& shapes) {
  for (const auto& [name, shape] : shapes) check_input_name(graph, name);
  std::vector<Shape> in_order;
  for (const Port& input : graph.inputs()) {
    const auto given = shapes.find(graph.name(input.value));
    in_order.push_back(given != shapes.end() ? given->second : fixed_shape(graph, input));
    check_input_shape(graph, input, in_order.back());
  }
  return in_order;
}

Graph bind_shapes(const Graph& graph, const InputShapes& shapes) {
  Graph bound = graph;
  bound.set_input_shapes(shapes_in_order(graph, shapes));
  return bound;
}

}  // namespace qfuse::graph
