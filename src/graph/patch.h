#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace qfuse::graph {

/// One labelled rewrite. Graph::apply() checks that replacements keep their types and shapes and
/// that nothing still reads what was removed. Apply it before starting the next patch.
class Patch {
 public:
  Patch(const Graph& graph, std::string label);

  /// Adds a node that stands for the same ONNX nodes as `original`. Its result has a fresh name.
  ValueId add(NodeId original, Op op, std::vector<ValueId> inputs);

  /// Adds a copy of `original` that reads `input` as its first input.
  ValueId add_copy(NodeId original, ValueId input);

  /// Its name is fresh.
  ValueId add_constant(Tensor tensor);

  /// For a result of add().
  void set_origin(ValueId added, Origin origin);

  /// States that `with` holds exactly the same elements as `old`. If this patch added `with`, it
  /// takes over the id and name of `old`. If not, the readers of `old` read `with` from now on, and
  /// `old` must not be an output of the model.
  void replace(ValueId old, ValueId with);

  /// Its result must be replaced or unused.
  void remove(NodeId node);

  /// Records that the producer of `heir` does the work of `node` too.
  void absorb(NodeId node, ValueId heir);

  /// Records that the readers of the result of `node` do its work too.
  void absorb_into_readers(NodeId node);

 private:
  friend class Graph;

  struct Addition {
    Node node;
    std::optional<Tensor> constant;  ///< If set, there is no node.
    std::optional<Origin> origin;
  };

  ValueId next_value() const;

  const Graph* graph_;
  std::string label_;
  std::size_t first_value_;
  std::vector<Addition> additions_;
  std::vector<std::pair<ValueId, ValueId>> replacements_;
  std::vector<NodeId> removals_;
  std::vector<std::pair<NodeId, ValueId>> absorptions_;
};

}  // namespace qfuse::graph
