#include "quantize/stepper.h"

#include <algorithm>

#include "engine/inputs.h"
#include "expand/expand.h"
#include "quantize/runner.h"

namespace qfuse::quantizer {

using namespace graph;

namespace {

/// Copies what some values of a graph with shapes need. What an earlier part computed is an input.
class PartWriter {
 public:
  PartWriter(const Graph& source, const std::map<ValueId, std::vector<Tensor>>& earlier)
      : source_(source), earlier_(earlier) {}

  ValueId copy_of(ValueId value) {
    if (!copies_.contains(value)) copies_[value] = add(value);
    return copies_.at(value);
  }

  Graph& graph() { return part_; }

 private:
  ValueId add(ValueId id) {
    const Value& value = source_.value(id);
    if (const Tensor* known = source_.known(id)) return part_.add_constant(value.name, *known);
    if (element_count(value.shape) == 0)
      return part_.add_constant(value.name, Tensor(value.type, value.shape));
    const std::optional<NodeId> producer = source_.producer(id);
    if (!producer || earlier_.contains(id)) return part_.add_input(value.name, value.type, {});
    const Node& node = source_.node(*producer);
    std::vector<ValueId> inputs;
    for (const ValueId input : node.inputs) inputs.push_back(copy_of(input));
    return part_.add_node(node.name, node.op, std::move(inputs), value.name);
  }

  const Graph& source_;
  const std::map<ValueId, std::vector<Tensor>>& earlier_;
  Graph part_;
  std::map<ValueId, ValueId> copies_;
};

}  // namespace

Stepper::Stepper(const Graph& graph, const Dataset& data)
    : graph_(expand::expand(graph, engine::shapes_of(data.batch(0).inputs)).graph),
      data_(data),
      order_(graph_.nodes()),
      positions_(graph_.node_limit()) {
  for (std::size_t i = 0; i < order_.size(); ++i) positions_[index_of(order_[i])] = i;
}

bool Stepper::is_read_from(ValueId value, std::size_t position) const {
  return std::ranges::any_of(graph_.uses(value), [&](Use use) {
    return positions_[index_of(use.node)] >= position &&
           graph_.is_run_time(graph_.output(use.node));
  });
}

/// The nodes from next_ up to `end`. Its outputs are the last one's, and all that later ones read.
Graph Stepper::part(std::size_t end) const {
  PartWriter writer(graph_, alive_);
  for (std::size_t i = next_; i < end; ++i) {
    const ValueId value = graph_.output(order_[i]);
    if (!graph_.is_run_time(value) || element_count(graph_.shape(value)) == 0) continue;
    const ValueId copy = writer.copy_of(value);
    if (i + 1 == end || is_read_from(value, end)) writer.graph().add_output(copy);
  }
  return std::move(writer.graph());
}

std::vector<Tensor>& Stepper::run_to(const std::string& name) {
  const ValueId target = graph_.find_value(name).value();
  const std::size_t end = positions_[index_of(*graph_.producer(target))] + 1;
  const Graph step = part(end);
  Runner runner(step, open_cpu());
  for (std::size_t batch = 0; batch < data_.batches(); ++batch) {
    NamedTensors inputs;
    for (const Port& input : step.inputs()) {
      const std::string& own = step.name(input.value);
      const ValueId value = *graph_.find_value(own);
      if (!graph_.producer(value))
        inputs[own] = data_.batch(batch).inputs.at(own);
      else
        inputs[own] = is_read_from(value, end) ? alive_.at(value)[batch]
                                               : std::exchange(alive_.at(value)[batch], {});
    }
    for (auto& [output, tensor] : runner.run(inputs))
      alive_[*graph_.find_value(output)].push_back(std::move(tensor));
  }
  next_ = end;
  std::erase_if(alive_, [&](const auto& entry) {
    return entry.first != target && !is_read_from(entry.first, end);
  });
  return alive_[target];
}

}  // namespace qfuse::quantizer
