#include "engine/inputs.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <string>

#include "core/elements.h"
#include "core/error.h"
#include "engine/check_input.h"

namespace qfuse::engine {
namespace {

using Symbols = std::map<std::string, std::int64_t>;

/// The shape that `shapes` has for the port, if it has one of the declared rank.
const Shape* find_shape(const graph::InputShapes& shapes, const std::string& name,
                        const graph::DeclaredShape& declared) {
  const auto found = shapes.find(name);
  if (found == shapes.end() || (declared && declared->size() != found->second.size()))
    return nullptr;
  return &found->second;
}

Symbols bound_symbols(const graph::Graph& graph, const graph::InputShapes& shapes) {
  Symbols symbols;
  for (const graph::Port& port : graph.inputs()) {
    const Shape* shape = find_shape(shapes, graph.name(port.value), port.declared);
    if (shape == nullptr || !port.declared) continue;
    for (std::size_t axis = 0; axis < shape->size(); ++axis)
      symbols.emplace((*port.declared)[axis].symbol, (*shape)[axis]);
  }
  symbols.erase("");
  return symbols;
}

std::optional<Shape> default_shape(const graph::DeclaredShape& declared, const Symbols& symbols,
                                   const Shape* earlier) {
  if (!declared) return earlier != nullptr ? std::optional(*earlier) : std::nullopt;
  Shape shape;
  for (const graph::Dimension& dimension : *declared) {
    if (dimension.extent)
      shape.push_back(*dimension.extent);
    else if (symbols.contains(dimension.symbol))
      shape.push_back(symbols.at(dimension.symbol));
    else if (earlier != nullptr)
      shape.push_back((*earlier)[shape.size()]);
    else if (shape.empty())
      shape.push_back(1);
    else
      return std::nullopt;
  }
  return shape;
}

/// That of the first input that is given, if it can be one.
std::int64_t implied_batch(const plan::Plan& plan, const graph::InputShapes& arrays) {
  if (plan.batch_is_dynamic)
    for (const plan::Port& port : plan.inputs)
      if (const auto given = arrays.find(port.name); given != arrays.end()) {
        const Shape& shape = given->second;
        return shape.size() == port.shape.size() && shape.front() > 0 ? shape.front() : plan.batch;
      }
  return plan.batch;
}

bool narrows_doubles(const plan::Port& port, const Tensor& given) {
  return given.type() == DType::f64 && (is_half_or_single(port.type) || is_float8(port.type));
}

}  // namespace

Tensor in_type_of(const plan::Port& port, const Tensor& given) {
  if (!narrows_doubles(port, given)) return given;
  Tensor narrowed(port.type, given.shape());
  std::byte* elements = narrowed.bytes().data();
  for (std::int64_t i = 0; const double value : given.values<double>()) {
    write_element(elements, port.type, i, value);
    if (std::isfinite(value) && !std::isfinite(read_element(elements, port.type, i)))
      fail("input '{}' holds {}, which is beyond its type {}", port.name, value,
           to_string(port.type));
    ++i;
  }
  return narrowed;
}

graph::InputShapes complete_shapes(const graph::Graph& graph, const graph::InputShapes& given,
                                   const graph::InputShapes& earlier) {
  const Symbols symbols = bound_symbols(graph, given);
  graph::InputShapes shapes = given;
  for (const graph::Port& port : graph.inputs()) {
    const std::string& name = graph.name(port.value);
    if (shapes.contains(name)) continue;
    const std::optional<Shape> shape =
        default_shape(port.declared, symbols, find_shape(earlier, name, port.declared));
    if (!shape)
      fail(
          "input '{}' is declared as {}; expected a number for each extent but the batch size\n"
          "  help: give its shape, as in --shape {}=1x3x224x224",
          name, graph::describe(port.declared), name);
    shapes[name] = *shape;
  }
  return shapes;
}

graph::InputShapes shapes_of(const graph::Tensors& inputs) {
  graph::InputShapes shapes;
  for (const auto& [name, tensor] : inputs) shapes.emplace(name, tensor.shape());
  return shapes;
}

void require_types(const plan::Plan& plan, const graph::Tensors& inputs) {
  for (const auto& [name, tensor] : inputs) port_index(plan.inputs, name, "input");
  for (const plan::Port& port : plan.inputs) {
    const auto found = inputs.find(port.name);
    if (found == inputs.end())
      fail("input '{}' is missing; expected {} {}", port.name, to_string(port.type),
           to_string(port.shape));
    if (found->second.type() != port.type && !narrows_doubles(port, found->second))
      fail("input '{}' has type {}; expected {}", port.name, to_string(found->second.type()),
           to_string(port.type));
  }
}

std::optional<std::int64_t> fitting_batch(const plan::Plan& plan,
                                          const graph::InputShapes& arrays) {
  const std::int64_t batch = implied_batch(plan, arrays);
  const auto fits = [&](const plan::Port& port) {
    const auto given = arrays.find(port.name);
    return given != arrays.end() && given->second == shape_at(plan, port, batch);
  };
  if (std::ranges::count_if(plan.inputs, fits) != std::ssize(arrays)) return std::nullopt;
  return batch;
}

void refuse_shapes(const plan::Plan& plan, const graph::InputShapes& arrays) {
  const std::int64_t batch = implied_batch(plan, arrays);
  for (const plan::Port& port : plan.inputs) {
    const auto given = arrays.find(port.name);
    const Shape expected = shape_at(plan, port, batch);
    if (given != arrays.end() && given->second != expected)
      fail("input '{}' has shape {}; expected {}", port.name, to_string(given->second),
           to_string(expected));
  }
  bug("shapes that fit were refused");
}

std::int64_t batch_of(const plan::Plan& plan, const graph::Tensors& inputs) {
  require_types(plan, inputs);
  const graph::InputShapes arrays = shapes_of(inputs);
  const std::optional<std::int64_t> batch = fitting_batch(plan, arrays);
  if (!batch) refuse_shapes(plan, arrays);
  return *batch;
}

Shape shape_at(const plan::Plan& plan, const plan::Port& port, std::int64_t batch) {
  Shape shape = port.shape;
  if (plan.batch_is_dynamic) shape.front() = batch;
  return shape;
}

std::size_t port_index(std::span<const plan::Port> ports, std::string_view name,
                       std::string_view role) {
  const auto found = std::ranges::find(ports, name, &plan::Port::name);
  if (found != ports.end()) return static_cast<std::size_t>(found - ports.begin());
  std::string names;
  for (const plan::Port& port : ports)
    names += formatted("{}'{}'", names.empty() ? "" : " or ", port.name);
  fail("the model has no {} '{}'; expected {}", role, name, names.empty() ? "none" : names);
}

graph::Tensors or_samples(const plan::Plan& plan, const graph::Tensors& inputs) {
  graph::Tensors samples;
  for (const plan::Port& port : plan.inputs)
    samples.emplace(port.name, inputs.empty() ? sample_input(port.type, port.shape, samples.size())
                                              : in_type_of(port, inputs.at(port.name)));
  return samples;
}

}  // namespace qfuse::engine
