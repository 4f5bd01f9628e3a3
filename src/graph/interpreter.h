#pragma once

#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"

// The oracle: runs a graph node by node, as ONNX defines each, and shares no arithmetic with the
// back ends. Sums are taken in double precision and rounded once to the node's type.

namespace qfuse::graph {

using Tensors = std::map<std::string, Tensor>;

/// The model's outputs. The graph need not have shapes. Throws Error for unfit inputs.
Tensors interpret(const Graph& graph, const Tensors& inputs);

/// The values named in `keep`. Runs only the nodes that they need, and frees every other value
/// after its last use.
Tensors interpret(const Graph& graph, const Tensors& inputs, const std::vector<std::string>& keep);

/// Like interpret(), for a part of the graph: `known` may hold any of its values, and what lies
/// before those is not run.
Tensors interpret_from(const Graph& graph, const Tensors& known,
                       const std::vector<std::string>& keep);

/// The result of one operator. Throws Error if it does not take such inputs.
Tensor evaluate(const Op& op, const std::vector<Tensor>& inputs);

}  // namespace qfuse::graph
