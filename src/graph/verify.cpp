#include "graph/verify.h"

#include "core/error.h"
#include "graph/infer.h"

namespace qfuse::graph {
namespace {

class Verifier {
 public:
  explicit Verifier(const Graph& graph)
      : graph_(graph), defined_(graph.value_limit()), reads_(graph.value_limit()) {}

  void run() {
    for (const Port& input : graph_.inputs()) defined_[index_of(input.value)] = true;
    for (const NodeId node : graph_.nodes()) check_node(node);
    for (const Port& output : graph_.outputs()) check_defined(output.value);
    for (std::size_t i = 0; i < graph_.value_limit(); ++i) check_uses(static_cast<ValueId>(i));
  }

 private:
  void require(bool holds, ValueId value, std::string_view fault) const {
    if (!holds) fail("'{}' {}", graph_.name(value), fault);
  }

  void check_defined(ValueId value) const {
    require(graph_.find_value(graph_.name(value)) == value, value, "is read but was removed");
    require(defined_[index_of(value)] || graph_.constant(value), value, "is read before it exists");
  }

  void check_node(NodeId id) {
    const Node& node = graph_.node(id);
    for (const ValueId input : node.inputs) {
      check_defined(input);
      ++reads_[index_of(input)];
    }
    const Operands operands = operands_of(graph_, node.inputs);
    const ValueId result = graph_.output(id);
    require(graph_.producer(result) == id, result, "has two definitions");
    require(graph_.type(result) == infer_type(node.op, operands), result, "has the wrong type");
    require(graph_.is_run_time(result) == result_is_run_time(node.op, operands), result,
            "has changed between run time and build time");
    require(!graph_.has_shapes() || graph_.shape(result) == infer_shape(node.op, operands), result,
            "has the wrong shape");
    defined_[index_of(result)] = true;
  }

  void check_uses(ValueId value) const {
    require(graph_.use_count(value) == reads_[index_of(value)], value, "miscounts its uses");
    for (const Use use : graph_.uses(value)) {
      require(graph_.contains(use.node) && graph_.optional_input(use.node, use.input) == value,
              value, "lists a use that is gone");
    }
  }

  const Graph& graph_;
  std::vector<bool> defined_;
  std::vector<std::size_t> reads_;
};

}  // namespace

void verify(const Graph& graph, std::string_view stage) {
  try {
    Verifier(graph).run();
  } catch (const Error& error) {
    bug(formatted("after {}, {}", stage, error.what()));
  }
}

}  // namespace qfuse::graph
