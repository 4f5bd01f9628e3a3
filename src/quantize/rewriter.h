#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "quantize/copier.h"
#include "quantize/encoding.h"
#include "quantize/placement.h"
#include "quantize/weights/codes.h"

namespace qfuse::quantizer {

/// All that makes a float graph a quantized one. A layer with a site has quantized weights too, and
/// only such a layer is corrected.
struct Scheme {
  std::set<Site> sites;
  std::map<graph::ValueId, Encoding> encodings;  ///< Of the sites' values and the outputs.
  std::set<graph::ValueId> outputs;              ///< Those that end in a pair.
  std::map<graph::NodeId, std::shared_ptr<const WeightCodes>> weights;  ///< By layer.
  /// By layer, if it has one: what is added to the bias of each filter.
  std::map<graph::NodeId, std::vector<double>> corrections;
  /// Writes INT8 weights as UINT8 with the zero point 128. On x86 CPUs without VNNI, ONNX Runtime
  /// saturates the products of UINT8 and INT8, but not those of two UINT8.
  bool unsigned_weights = false;

  bool quantizes(const graph::Graph& graph, graph::NodeId layer) const {
    return weights.contains(layer) && sites.contains({layer, graph.input(layer, 0)});
  }
};

/// Copies nodes, quantized as a scheme says.
class Rewriter : public Copier {
 public:
  using Copier::Copier;

  Copies add_all(const Scheme& scheme);

  /// Adds one node, which reads from `copies`, and returns its result.
  graph::ValueId add_copy(graph::NodeId id, const Copies& copies, const Scheme& scheme);

 private:
  graph::ValueId add_layer(graph::NodeId id, const Copies& copies, const Scheme& scheme,
                           const std::string& result_name);
  graph::ValueId through_pair(graph::ValueId value, const Encoding& encoding,
                              const std::string& result_name = {});
  graph::ValueId quantized_weights(graph::NodeId layer, const Scheme& scheme);

  Copies pairs_;  ///< From a value of the new graph to the result of its DQ.
  std::map<const WeightCodes*, graph::ValueId> weights_;
};

/// `graph`, with the pairs, weight codes and biases of `scheme`.
Derived apply_scheme(const graph::Graph& graph, const Scheme& scheme);

}  // namespace qfuse::quantizer
