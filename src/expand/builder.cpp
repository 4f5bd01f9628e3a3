#include "expand/builder.h"

#include <numeric>
#include <utility>

#include "core/error.h"
#include "core/interrupt.h"
#include "core/limits.h"
#include "graph/infer.h"
#include "graph/reference/reference.h"

namespace qfuse::expand {

DType Term::type() const { return builder->graph().type(id); }
bool Term::is_run_time() const { return builder->graph().is_run_time(id); }

std::string Term::shown() const {
  std::vector<graph::Dimension> axes;
  for (const Count& extent : extents)
    axes.push_back({extent.is_fixed() ? std::optional(extent.most()) : std::nullopt});
  return formatted("'{}' ({})", builder->graph().name(id), graph::describe(axes));
}

const Count& Term::extent(std::int64_t axis) const {
  return extents[graph::resolve_axis(axis, rank())];
}

std::int64_t Term::length(std::int64_t axis) const {
  if (!extent(axis).is_fixed())
    fail("the length of axis {} of {} depends on data; expected a fixed one", axis, shown());
  return extent(axis).most();
}

Shape Term::shape() const {
  if (is_open()) fail("the shape of {} depends on data; expected a fixed one", shown());
  return capacity_of(extents);
}

std::optional<Tensor> Term::known() const {
  const Tensor* elements = builder->graph().known(id);
  return elements && !is_open() ? std::optional(*elements) : std::nullopt;
}

Term Term::with_extents(Counts real) const {
  ensure(capacity_of(real) == builder->graph().shape(id), "open extents must have the capacity");
  return {builder, id, std::move(real)};
}

Builder::Builder(const graph::Graph& model, const std::vector<Shape>& shapes, Bounds bounds)
    : model_(model), bounds_(bounds) {
  graph_.metadata() = model.metadata();
  for (const auto& [value, declared] : model.inputs())
    graph_.add_input(model.name(value), model.type(value), declared);
  graph_.set_input_shapes(shapes);
}

Term Builder::emit(graph::Op op, const Terms& inputs, const std::string& name,
                   std::vector<std::string> absorbed) {
  poll_interrupt();
  if (graph_.node_limit() > model_.node_limit() + limits::kExpandedNodes)
    fail("unrolled, the model has over {} nodes more than in its file, which is qfuse's limit",
         limits::kExpandedNodes);
  std::vector<graph::ValueId> values;
  for (const Term& input : inputs) values.push_back(input.id);
  // The graph would name this step's operator in an error, where the caller names the model's.
  const graph::Operands operands = graph::operands_of(graph_, values);
  graph::infer_type(op, operands);
  graph::infer_shape(op, operands);
  return term(graph_.add_node(place.node, std::move(op), std::move(values),
                              name.empty() ? fresh_name() : name, std::move(absorbed)));
}

Term Builder::constant(Tensor tensor, const std::string& name) {
  return term(graph_.add_constant(name.empty() ? fresh_name() : name, std::move(tensor)));
}

Term Builder::integers(const std::vector<std::int64_t>& values) {
  return constant(graph::reference::from_integers(DType::i64, {std::ssize(values)}, values));
}

Term Builder::integer(std::int64_t value, DType type) {
  return constant(graph::reference::from_integers(type, {}, {value}));
}

Term Builder::number(double value, DType type) {
  return constant(graph::reference::from_doubles(type, {}, {value}));
}

Term Builder::iota(std::int64_t length) {
  if (length < 0 || length > limits::kTableEntries)
    fail("it needs a table of {} indices; qfuse's limit is {}", length, limits::kTableEntries);
  return once("iota", {length}, [&] {
    Tensor numbers(DType::i64, {length});
    std::iota(numbers.values<std::int64_t>().begin(), numbers.values<std::int64_t>().end(), 0);
    return constant(std::move(numbers));
  });
}

Term Builder::once(const std::string& what, const Counts& key, const std::function<Term()>& make) {
  if (const auto found = made_.find({what, key}); found != made_.end()) return found->second;
  // Other branches may use it too.
  const std::optional<Term> outer = std::exchange(guard, std::nullopt);
  Term made = make();
  guard = outer;
  return made_[{what, key}] = std::move(made);
}

std::string Builder::fresh_name() const {
  std::string name = formatted("{}#{}", place.value, graph_.value_limit());
  while (model_.find_value(name) || graph_.find_value(name)) name += '#';
  return name;
}

}  // namespace qfuse::expand
