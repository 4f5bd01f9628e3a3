#pragma once

#include <map>
#include <vector>

#include "graph/graph.h"
#include "quantize/data/dataset.h"

namespace qfuse::quantizer {

/// Runs a graph a few nodes at a time, for all batches together, so that the caller can change a
/// value before the rest reads it. Each step is a build, so it runs on the CPU, where that is free.
class Stepper {
 public:
  /// All batches have the same shapes. The data must outlive it.
  Stepper(const graph::Graph& graph, const Dataset& data);

  /// Runs on up to the node that computes a value, and returns that for each batch.
  std::vector<Tensor>& run_to(const std::string& name);

 private:
  graph::Graph part(std::size_t end) const;
  bool is_read_from(graph::ValueId value, std::size_t position) const;

  graph::Graph graph_;  ///< Expanded.
  const Dataset& data_;
  std::vector<graph::NodeId> order_;
  std::vector<std::size_t> positions_;  ///< By node, in order_.
  std::size_t next_ = 0;
  std::map<graph::ValueId, std::vector<Tensor>> alive_;
};

}  // namespace qfuse::quantizer
