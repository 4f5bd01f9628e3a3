#pragma once

#include <map>
#include <set>
#include <vector>

#include "graph/graph.h"
#include "qfuse/evaluate.h"
#include "quantize/runner.h"

namespace qfuse::quantizer {

/// The float tensors whose errors stand for the model's. An output is followed back through the
/// nodes that would hide its error or make it jump: Softmax, Sigmoid, ArgMax, TopK and the like,
/// and a Concat, in which large boxes would drown small scores.
std::set<graph::ValueId> deciding_values(const graph::Graph& graph);

struct Validation {
  double error = 0;   ///< The largest among the deciding values.
  std::string worst;  ///< The name of that one.
  std::vector<OutputError> outputs;
  std::vector<double> batch_errors;  ///< Its squared differences in each batch that ran.
};

/// Compares quantized forms of a graph with the graph itself. The machine must outlive it.
class Validator {
 public:
  Validator(const graph::Graph& graph, Dataset data, const Machine& machine);

  /// `quantized` has the outputs and the deciding values under their names.
  Validation validate(graph::Graph quantized) const;
  Validation validate(graph::Graph quantized, const std::vector<std::size_t>& batches) const;

 private:
  void run(graph::Graph graph, const std::vector<std::size_t>& batches,
           const std::function<void(const Batch&, std::size_t, NamedTensors)>& use) const;

  Dataset data_;
  std::vector<std::size_t> all_batches_;
  const Machine& machine_;
  std::vector<std::string> outputs_;
  /// With whether a shift of all its scores is harmless, as it is unless a Sigmoid reads them.
  std::map<std::string, bool> deciding_;
  /// The indices of inner TopK nodes. The quantized model gets the float model's, as a near tie
  /// would otherwise reorder all that follows. The scores behind them are deciding values.
  std::set<std::string> selections_;
  std::vector<NamedTensors> references_;  ///< By batch.
};

}  // namespace qfuse::quantizer
