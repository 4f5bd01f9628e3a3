#pragma once

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// Gives each operator the form that lowering expects, where that depends on shapes or constants:
/// - a Split becomes Slices, and a MoveBlocks a Transpose between reshapes;
/// - the indices of a MaxPool become an ArgMax between Gathers;
/// - Max, Min and Pow with one number become the activations Clip and Pow;
/// - a mean or maximum over the spatial axes becomes a pool;
/// - a scatter that adds or multiplies halves does so in FP32;
/// - a MatMul whose weights are no matrix becomes a MatrixProduct.
/// Run before fold_parameters.
void simplify_operators(graph::Graph& graph, graph::Remarks& remarks);

}  // namespace qfuse::passes
