#include "expand/walk.h"

#include <map>
#include <utility>

#include "core/error.h"
#include "expand/apply.h"
#include "expand/operators/definitions.h"
#include "expand/padding.h"

namespace qfuse::expand {

using namespace graph;

namespace {

class Walker {
 public:
  Walker(Builder& builder, const Graph& graph, bool is_model)
      : builder_(builder), graph_(graph), is_model_(is_model), items_(graph.value_limit()) {}

  std::vector<std::optional<Item>> run(const Items& inputs) && {
    for (std::size_t i = 0; i < inputs.size(); ++i)
      items_[index_of(graph_.inputs()[i].value)] = inputs[i];
    const Builder::Place outer = builder_.place;
    for (const NodeId node : graph_.nodes()) visit(node);
    for (const Port& output : graph_.outputs()) item(output.value);
    builder_.place = outer;
    return std::move(items_);
  }

 private:
  const Item& item(ValueId value) {
    std::optional<Item>& known = items_[index_of(value)];
    if (known) return *known;
    const Tensor& elements = *graph_.constant(value);
    if (is_model_) return *(known = builder_.constant(elements, graph_.name(value)));
    // The iterations of a loop share their weights.
    const Counts key{reinterpret_cast<std::intptr_t>(&graph_), static_cast<std::int64_t>(value)};
    return *(known = builder_.once("constant", key, [&] { return builder_.constant(elements); }));
  }

  void visit(NodeId id) {
    const Node& node = graph_.node(id);
    const ValueId result = graph_.output(id);
    if (const auto* part = std::get_if<Part>(&node.op)) {
      builder_.place.node = node.name;
      const Item& output = results_.at(node.inputs.front()).at(part->output);
      const Term* term = std::get_if<Term>(&output);
      if (part->is_sequence != (term == nullptr) || (term && term->type() != part->type))
        fail("{} gives '{}' another type than its inputs imply",
             graph_.describe(*graph_.producer(node.inputs.front())), graph_.name(result));
      items_[index_of(result)] = named(output, id);
      return;
    }
    const bool is_composite = is<Composite>(node.op);
    const ValueId first = is_composite && graph_.use_count(result) > 0
                              ? graph_.output(graph_.uses(result).front().node)
                              : result;
    builder_.place = {node.name, graph_.describe(id), graph_.name(first)};
    Items inputs;
    for (const ValueId input : node.inputs) inputs.push_back(item(input));
    try {
      if (is_composite)
        results_[result] = expand_composite(builder_, graph_, id, std::move(inputs));
      else
        items_[index_of(result)] = apply_node(id, inputs);
    } catch (const Error& error) {
      fail("{}: {}", graph_.describe(id), error.what());
    }
  }

  Item apply_node(NodeId id, const Items& items) {
    const Node& node = graph_.node(id);
    if (is<Identity>(node.op) && std::holds_alternative<Terms>(items.front())) return items.front();
    Terms inputs;
    for (const Item& item : items) inputs.push_back(tensor_in(item));
    // The importer cannot tell what a body's arguments will be.
    const bool has_weights = is<MatrixProduct>(node.op) && !inputs[1].is_run_time();
    const Op& op = has_weights ? Op(MatMul{}) : node.op;
    if (is_model_ && is_plain(op, inputs))
      return builder_.emit(op, inputs, graph_.name(graph_.output(id)), node.absorbed);
    return named(apply_op(op, inputs), id);
  }

  Item named(const Item& item, NodeId id) {
    const Term* term = std::get_if<Term>(&item);
    if (!is_model_ || term == nullptr) return item;
    const ValueId result = graph_.output(id);
    // expand() gives an open output its name, once that is packed.
    if (graph_.is_output(result) && term->is_open()) return *term;
    Term copy = *term;
    copy.id = builder_.emit(Identity{}, {*term}, graph_.name(result), graph_.node(id).absorbed).id;
    return copy;
  }

  Builder& builder_;
  const Graph& graph_;
  bool is_model_;
  std::vector<std::optional<Item>> items_;
  std::map<ValueId, Items> results_;  ///< Of each Composite.
};

}  // namespace

const Term& tensor_in(const Item& item) {
  if (const Term* term = std::get_if<Term>(&item)) return *term;
  fail("it meets a sequence; expected a tensor");
}

std::vector<std::optional<Item>> walk(Builder& builder, const Graph& graph, const Items& inputs,
                                      bool is_model) {
  return Walker(builder, graph, is_model).run(inputs);
}

Items run_body(Builder& builder, const Graph& body, const Items& inputs) {
  if (inputs.size() != body.inputs().size())
    fail("its body has {} inputs; expected {}", body.inputs().size(), inputs.size());
  const std::vector<std::optional<Item>> items = walk(builder, body, inputs, false);
  Items outputs;
  for (const Port& output : body.outputs())
    outputs.push_back(items[index_of(output.value)].value());
  return outputs;
}

}  // namespace qfuse::expand
