#include "expand/expand.h"

#include <algorithm>

#include "core/error.h"
#include "core/limits.h"
#include "expand/padding.h"
#include "expand/sizes.h"
#include "expand/terms.h"
#include "expand/walk.h"
#include "graph/infer.h"
#include "graph/verify.h"

namespace qfuse::expand {

using namespace graph;

namespace {

void check_bounds(const Bounds& bounds) {
  const auto check = [](std::string_view name, std::optional<std::int64_t> bound,
                        std::int64_t most) {
    if (bound && (*bound < 1 || *bound > most))
      fail("{} is {}; expected 1 to {}", name, *bound, most);
  };
  check("max_dynamic_size", bounds.max_dynamic_size, limits::kTableEntries);
  check("max_iterations", bounds.max_iterations, limits::kIterations);
}

std::vector<std::optional<Item>> walk_model(Builder& builder, const Graph& model) {
  Items inputs;
  for (const Port& input : builder.graph().inputs()) inputs.emplace_back(builder.term(input.value));
  return walk(builder, model, inputs, true);
}

/// Adds an output whose real elements come first, so that they are a dense array.
Term add_open_output(const Term& x, const std::string& name) {
  Builder& b = *x.builder;
  // No layer moves doubles, so they are packed before they widen.
  const bool is_wide = x.type() == DType::f64 && x.is_run_time();
  Term source = x;
  if (is_wide) source.id = b.graph().input(*b.graph().producer(x.id), 0);
  const Term array = reshape(packed(source), x.padded().extents);
  return b.emit(is_wide ? Op(CastPort{DType::f64}) : Identity{}, {array}, name);
}

Sizes add_outputs(Builder& builder, const Graph& model,
                  const std::vector<std::optional<Item>>& items) {
  Sizes sizes;
  Counts extents;
  for (const auto& [value, declared] : model.outputs()) {
    Term output = tensor_in(items[index_of(value)].value());
    if (output.is_open()) {
      const std::string& name = model.name(value);
      builder.place = {model.node(model.producer(value).value()).name, "", name};
      sizes.offsets[name] = std::ssize(extents);
      extents.insert(extents.end(), output.extents.begin(), output.extents.end());
      output = add_open_output(output, name);
    }
    builder.graph().add_output(output.id, declared);
  }
  if (extents.empty() && builder.checks.empty()) return sizes;

  builder.place = {"sizes", "", "sizes"};
  Terms lists;
  if (!extents.empty())
    lists.push_back(tensor_of(builder, extents, {std::ssize(extents)}).padded());
  for (const Term& check : builder.checks) lists.push_back(flatten(check));
  const Term list = builder.emit(Identity{}, {concat(lists, 0)});
  builder.graph().add_output(list.id);
  sizes.output = builder.graph().name(list.id);
  return sizes;
}

/// A Shape holds the batch size even where a condition only picks another extent from it, so what
/// merely moves numbers does not count.
std::vector<Tensor> operands_behind(const Graph& graph, std::vector<ValueId> pending) {
  std::vector<Tensor> operands;
  std::vector<bool> is_seen(graph.value_limit());
  for (const ValueId decision : pending) operands.push_back(*graph.known(decision));
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    const std::optional<NodeId> id = graph.producer(value);
    if (!id || is_seen[index_of(value)] || is<ShapeOf>(graph.node(*id).op)) continue;
    is_seen[index_of(value)] = true;
    const Node& node = graph.node(*id);
    pending.insert(pending.end(), node.inputs.begin(), node.inputs.end());
    if (is_reshape(node.op) || is<Gather, Slice, Split, Concat>(node.op)) continue;
    for (const ValueId input : node.inputs) operands.push_back(*graph.known(input));
  }
  return operands;
}

bool have_same_constant(const Graph& a, const Graph& b, ValueId value) {
  const Tensor* one = a.constant(value);
  const Tensor* other = b.constant(value);
  if (one == nullptr || other == nullptr) return one == other;
  return one->bytes().data() == other->bytes().data() ? one->shape() == other->shape()
                                                      : *one == *other;
}

}  // namespace

bool needs_expansion(const Graph& model) {
  return std::ranges::any_of(model.nodes(), [&](NodeId id) {
    const Node& node = model.node(id);
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      if (model.is_run_time(node.inputs[i]) && i >= signature(node.op).first_parameter) return true;
    const bool has_doubles =
        is<Cast>(node.op) && model.is_run_time(model.output(id)) &&
        (model.type(model.output(id)) == DType::f64 || model.type(node.inputs[0]) == DType::f64);
    return has_doubles || is<Composite>(node.op);
  });
}

Expansion expand(const Graph& model, const InputShapes& shapes, const Bounds& bounds) {
  check_bounds(bounds);
  if (!needs_expansion(model)) return {bind_shapes(model, shapes)};
  Builder builder(model, shapes_in_order(model, shapes), bounds);
  Sizes sizes = add_outputs(builder, model, walk_model(builder, model));
  verify(builder.graph(), "expand");
  std::vector<Tensor> decided_by = operands_behind(builder.graph(), builder.decisions);
  return {std::move(builder.graph()), std::move(sizes), std::move(decided_by)};
}

bool are_alike(const Expansion& a, const Expansion& b) {
  if (a.decided_by != b.decided_by || a.graph.value_limit() != b.graph.value_limit() ||
      a.graph.nodes() != b.graph.nodes())
    return false;
  return std::ranges::all_of(a.graph.nodes(), [&](NodeId id) {
    const Node& one = a.graph.node(id);
    const Node& other = b.graph.node(id);
    return one.op.index() == other.op.index() && one.inputs == other.inputs &&
           std::ranges::all_of(one.inputs, [&](ValueId input) {
             return have_same_constant(a.graph, b.graph, input);
           });
  });
}

Graph with_shapes(const Graph& model, const InputShapes& shapes, const Bounds& bounds) {
  check_bounds(bounds);
  if (!needs_expansion(model)) return bind_shapes(model, shapes);
  Builder builder(model, shapes_in_order(model, shapes), bounds);
  std::vector<Graph::Inferred> inferred;
  for (const std::optional<Item>& item : walk_model(builder, model)) {
    Graph::Inferred& own = inferred.emplace_back();
    if (const Term* term = item ? std::get_if<Term>(&*item) : nullptr)
      own = {capacity_of(term->extents), term->known()};
  }
  Graph bound = model;
  bound.set_shapes(std::move(inferred));
  return bound;
}

}  // namespace qfuse::expand
