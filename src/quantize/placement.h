#pragma once

#include <set>
#include <utility>
#include <vector>

#include "graph/graph.h"

namespace qfuse::quantizer {

/// A node, and a value that it reads through a Q/DQ pair.
using Site = std::pair<graph::NodeId, graph::ValueId>;

/// Where Q/DQ pairs go, so that whatever passes between two layers passes as codes, and nothing
/// else is rounded. It needs neither shapes nor data. The graph must outlive it.
class Placement {
 public:
  Placement(const graph::Graph& graph, std::set<graph::ValueId> quantized_outputs);

  /// The convolutions and matrix products, in order.
  const std::vector<graph::NodeId>& layers() const { return layers_; }

  /// The sites that are left if the nodes in `in_float` read floats. More of those only take away.
  std::set<Site> sites(const std::set<graph::NodeId>& in_float = {}) const;

  /// The same for all values that must share a scale, lest the nodes between them work on floats.
  graph::ValueId group_of(graph::ValueId value) const;

  /// Whether the node takes that input from the registers of the layer that it joins.
  bool joins_layer_of(graph::NodeId node, graph::ValueId input) const;

 private:
  struct Facts {
    graph::ValueId origin{};     ///< What the layer that computes it starts with.
    int depth = 0;               ///< The most layers on a path to it.
    bool feeds_layer = false;    ///< With only reshapes in between.
    bool reaches_layer = false;  ///< By any path.
    bool feeds_grid = false;     ///< Of a GridSample, with no layer in between.
    graph::ValueId parent{};     ///< Towards the value that stands for its group.
    /// A GridSample or a MatrixProduct gave it, and it was only moved since.
    bool is_in_attention = false;
  };

  Facts& facts(graph::ValueId value) { return facts_[index_of(value)]; }
  const Facts& facts(graph::ValueId value) const { return facts_[index_of(value)]; }

  void trace_readers();
  void trace_origin(graph::NodeId node);
  void find_groups(graph::NodeId node);
  bool is_computed(graph::ValueId value) const;
  bool could_read_codes(graph::NodeId node, graph::ValueId input) const;
  std::vector<bool> results_of(const std::set<graph::NodeId>& in_float) const;

  const graph::Graph& graph_;
  std::set<graph::ValueId> quantized_outputs_;
  std::vector<graph::NodeId> backwards_;  ///< All nodes, the last first.
  std::vector<graph::NodeId> layers_;
  std::vector<Facts> facts_;
};

}  // namespace qfuse::quantizer
