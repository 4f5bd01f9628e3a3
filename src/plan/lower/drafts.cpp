#include "plan/lower/drafts.h"

#include <algorithm>
#include <utility>

namespace qfuse::plan {
namespace {

using graph::index_of;
using graph::NodeId;
using graph::ValueId;

bool has_exact_source(const Stage& stage) {
  if (const auto* pooling = std::get_if<Pooling>(&stage.operation))
    return pooling->kind == Pooling::Kind::max;
  if (const auto* resampling = std::get_if<Resampling>(&stage.operation))
    return !resampling->interpolates();
  if (const auto* reduction = std::get_if<Reduction>(&stage.operation)) return reduction->picks();
  return std::holds_alternative<Pointwise>(stage.operation) ||
         std::holds_alternative<Gather>(stage.operation) ||
         std::holds_alternative<Ranking>(stage.operation);
}

}  // namespace

bool Draft::add_output(View destination, Register result) {
  const auto is_there = [&](const View& view) {
    return view.buffer == destination.buffer && view.offset == destination.offset;
  };
  if (std::ranges::any_of(stage.outputs, is_there)) return false;
  stage.outputs.push_back(std::move(destination));
  results.push_back(result);
  if (find_input) std::exchange(find_input, {})(stage);
  return true;
}

Drafts::Drafts(const graph::Graph& graph, std::vector<NodeId> order)
    : graph_(graph),
      order_(std::move(order)),
      roots_(graph.value_limit()),
      ranks_(graph.node_limit()),
      definitions_(graph.value_limit()) {
  for (std::size_t i = 0; i < roots_.size(); ++i) roots_[i] = static_cast<ValueId>(i);
  for (std::size_t rank = 0; rank < order_.size(); ++rank) {
    const graph::Node& node = graph.node(order_[rank]);
    ranks_[index_of(order_[rank])] = rank;
    if (graph::is_reshape(node.op))
      roots_[index_of(node.outputs.front())] = root(node.inputs.front());
    else
      for (const ValueId input : node.inputs) ++definition(input).consumers;
  }
  for (const graph::Port& output : graph.outputs()) ++definition(output.value).consumers;
}

Draft& Drafts::open(Stage stage, ValueId input, const Axes& frame) {
  const EpilogueBuilder epilogue(has_exact_source(stage));
  stage.head = stage.name;
  Draft& draft = drafts_.emplace_back(Draft{std::move(stage), frame, epilogue, drafts_.size()});
  draft.reads.push_back(root(input));
  return draft;
}

void Drafts::open_whole(NodeId node, Operation operation, const std::vector<View>& inputs,
                        const Axes& frame) {
  Draft& draft = open(
      {.name = graph_.node(node).name, .operation = std::move(operation), .input = inputs.front()},
      graph_.input(node, 0), frame);
  for (std::size_t i = 1; i < inputs.size(); ++i) load(draft, graph_.input(node, i), inputs[i]);
  define(graph_.output(node), draft, draft.epilogue.source());
}

Draft& Drafts::open_standby(NodeId node, Operation operation, ValueId input, const Axes& frame,
                            FindInput find_input) {
  Draft& draft =
      open({.name = graph_.node(node).name, .operation = std::move(operation)}, input, frame);
  draft.find_input = std::move(find_input);
  return draft;
}

Draft& Drafts::copy(std::string name, ValueId value, View source, View destination) {
  const Axes frame = source.extent;
  Draft& draft = open({.name = std::move(name),
                       .operation = Pointwise{},
                       .input = std::move(source),
                       .outputs = {std::move(destination)}},
                      value, frame);
  draft.results = {0};
  return draft;
}

Formula Drafts::load(Draft& draft, ValueId value, View view) const {
  if (graph_.is_run_time(value)) draft.reads.push_back(root(value));
  const auto operand = static_cast<std::int32_t>(draft.stage.operands.size());
  return draft.epilogue.load(operand, draft.stage.operands.emplace_back(std::move(view)).type);
}

void Drafts::define(ValueId value, Draft& home, const Formula& formula) {
  Definition& own = definition(value);
  own.home = &home;
  own.formula = own.consumers > 1 ? home.epilogue.share(formula) : formula;
}

Register Drafts::evaluate(ValueId value) {
  Definition& own = definition(value);
  return own.home->epilogue.evaluate(own.formula);
}

void Drafts::drop_unread_outputs(const std::vector<Buffer>& buffers) {
  std::vector<bool> is_read(buffers.size());
  for (auto draft = drafts_.rbegin(); draft != drafts_.rend(); ++draft) {
    std::vector<View>& outputs = draft->stage.outputs;
    const bool writes_all = draft->stage.as<Custom>() != nullptr;
    for (std::ptrdiff_t i = std::ssize(outputs); !writes_all && i-- > 0;) {
      const BufferId buffer = outputs[i].buffer;
      if (is_read[buffer] || buffers[buffer].role != Buffer::Role::arena) continue;
      outputs.erase(outputs.begin() + i);
      draft->results.erase(draft->results.begin() + i);
    }
    if (outputs.empty()) continue;
    is_read[draft->stage.input.buffer] = true;
    for (const View& operand : draft->stage.operands) is_read[operand.buffer] = true;
  }
}

std::vector<std::string> Drafts::covered_nodes(const Draft& draft,
                                               std::unordered_set<ValueId> ready) const {
  std::vector<NodeId> nodes = draft.placing;
  std::vector<ValueId> pending = draft.writes;
  while (!pending.empty()) {
    const ValueId value = pending.back();
    pending.pop_back();
    const std::optional<NodeId> node = graph_.producer(value);
    if (!ready.insert(value).second || !node) continue;
    nodes.push_back(*node);
    const std::vector<ValueId>& inputs = graph_.node(*node).inputs;
    pending.insert(pending.end(), inputs.begin(), inputs.end());
  }
  std::ranges::sort(nodes, {}, [&](NodeId node) { return ranks_[index_of(node)]; });

  std::vector<std::string> names;
  std::unordered_set<std::string_view> listed;
  const auto list = [&](const std::string& name) {
    if (listed.insert(name).second) names.push_back(name);
  };
  for (const NodeId node : nodes) {
    std::ranges::for_each(graph_.node(node).absorbed, list);
    list(graph_.node(node).name);
  }
  return names;
}

}  // namespace qfuse::plan
