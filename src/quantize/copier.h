#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace qfuse::quantizer {

/// Which value of a new graph stands for which of its source.
using Copies = std::map<graph::ValueId, graph::ValueId>;

/// A graph that was made from another.
struct Derived {
  graph::Graph graph;
  Copies copies;  ///< Of the source's inputs, and of the results of its nodes.
};

/// Writes a graph from the nodes of `source`, which must outlive it. The first copy of a node or
/// value keeps its name; every name is unique.
class Copier {
 public:
  explicit Copier(const graph::Graph& source);

  /// A model input or a constant is the same in all `copies`.
  graph::ValueId copy_of(graph::ValueId value, const Copies& copies);

  /// A node with the name of `original`.
  graph::ValueId add_like(graph::NodeId original, graph::Op op, std::vector<graph::ValueId> inputs,
                          const std::string& result_name);

  /// For nodes and constants that the source lacks. The result's name is by default the node's.
  graph::ValueId add_node(const std::string& name, graph::Op op, std::vector<graph::ValueId> inputs,
                          const std::string& result_name = {});
  graph::ValueId add_constant(const std::string& name, Tensor tensor);
  graph::ValueId as_type(DType type, graph::ValueId value);

  /// The name of this value of the source, unless a copy has it already.
  std::string name_for_copy(graph::ValueId value);
  /// Free both for a node and for a value, also of those that are yet to be copied.
  std::string new_name(const std::string& hint);

  /// Adds the source's outputs.
  Derived finish(Copies copies) &&;

  const graph::Graph& source() const { return source_; }
  graph::Graph& graph() { return graph_; }

 private:
  const graph::Graph& source_;
  graph::Graph graph_;
  Copies shared_;
  std::set<std::string> node_names_;
  std::set<std::string> source_node_names_;
  std::map<std::string, int> last_numbers_;  ///< By hint.
};

/// One number for each channel, shaped to broadcast along an axis that counts from the end.
Tensor along_axis(DType type, std::span<const double> numbers, std::int64_t axis);

}  // namespace qfuse::quantizer
