#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <unordered_set>
#include <vector>

#include "graph/graph.h"
#include "graph/remarks.h"
#include "plan/ir/plan.h"
#include "plan/lower/epilogue_builder.h"

namespace qfuse::plan {

/// Gives a layer its input.
using FindInput = std::function<void(Stage&)>;

/// A layer that may still take on nodes and outputs.
struct Draft {
  Stage stage;
  Axes frame;  ///< Of its operands and outputs.
  EpilogueBuilder epilogue;
  std::size_t position = 0;
  std::size_t fused_nodes = 0;
  /// Whether it is the transpose of its Convolution, and so will become phases_of() its layer.
  bool is_transposed = false;

  std::vector<Register> results;
  /// The nodes between these two sets of values are the ones that it covers.
  std::vector<graph::ValueId> reads;
  std::vector<graph::ValueId> writes;
  /// It also covers these, whose work is done by where it stores.
  std::vector<graph::NodeId> placing;

  /// A standby asks for its input only when it gains its first output.
  FindInput find_input;
  std::optional<graph::NodeId> stands_for;
  std::optional<graph::Remark> remark;  ///< Holds only if it becomes a layer.

  /// False if it has that output already.
  bool add_output(View destination, Register result);
};

/// The layers of a plan in the making, and which of them computes each value: its home. A reshape
/// is just another name for its input. Where values lie in memory is the Placer's business.
class Drafts {
 public:
  /// `order` is the graph's schedule().
  Drafts(const graph::Graph& graph, std::vector<graph::NodeId> order);

  const std::vector<graph::NodeId>& order() const { return order_; }
  std::deque<Draft>& all() { return drafts_; }

  /// What it is a reshape of, or itself.
  graph::ValueId root(graph::ValueId value) const { return roots_[graph::index_of(value)]; }

  /// Appends a layer that has a name, an operation and an input, which shows `input`.
  Draft& open(Stage stage, graph::ValueId input, const Axes& frame);

  /// Appends a layer whose Source is the node's result. `inputs` show those of the node.
  void open_whole(graph::NodeId node, Operation operation, const std::vector<View>& inputs,
                  const Axes& frame);

  Draft& open_standby(graph::NodeId node, Operation operation, graph::ValueId input,
                      const Axes& frame, FindInput find_input);

  /// Appends a layer that is complete: it copies `value` from one view to another.
  Draft& copy(std::string name, graph::ValueId value, View source, View destination);

  /// Adds an operand to `draft`, and loads it.
  Formula load(Draft& draft, graph::ValueId value, View view) const;

  void define(graph::ValueId value, Draft& home, const Formula& formula);

  /// Null for inputs of the model, constants, and Transposes that are left to a store.
  Draft* home(graph::ValueId value) const { return definition(value).home; }
  const Formula& formula(graph::ValueId value) const { return definition(value).formula; }

  /// What the home's epilogue holds the value in.
  Register evaluate(graph::ValueId value);

  /// Those that only a layer asked for which nothing needs, such as a lone Dequantize.
  void drop_unread_outputs(const std::vector<Buffer>& buffers);

  /// The nodes between the values that it finds ready and those that it writes.
  std::vector<std::string> covered_nodes(const Draft& draft,
                                         std::unordered_set<graph::ValueId> ready) const;

 private:
  /// Shared by a value and its reshapes.
  struct Definition {
    Draft* home = nullptr;
    Formula formula;
    std::size_t consumers = 0;
  };

  Definition& definition(graph::ValueId value) {
    return definitions_[graph::index_of(root(value))];
  }
  const Definition& definition(graph::ValueId value) const {
    return definitions_[graph::index_of(root(value))];
  }

  const graph::Graph& graph_;
  std::vector<graph::NodeId> order_;
  std::vector<graph::ValueId> roots_;  ///< By value.
  std::vector<std::size_t> ranks_;     ///< By node: its place in order_.
  std::vector<Definition> definitions_;
  std::deque<Draft> drafts_;
};

}  // namespace qfuse::plan
