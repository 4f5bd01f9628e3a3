#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "graph/remarks.h"

namespace qfuse::passes {

/// The passes that can be disabled, in the order in which they first run.
std::vector<std::string_view> pass_names();

/// When the graph is verified. The first finds the pass at fault, and the second is faster.
enum class Verify : std::uint8_t { after_each_pass, at_the_end };

/// Runs every pass but the `disabled` ones on a graph that has shapes, and verifies it.
/// A name that is not in pass_names() is an Error. Outputs are unchanged, bit for bit, unless a NaN
/// reaches a MaxPool.
///
/// Whatever is disabled, afterwards:
/// - every parameter (see graph::Signature) is a constant, except that the weights of a node that
///   has_weights() may be the result of a Dequantize of constant 8-bit codes;
/// - no ShapeOf, Range, Split, MoveBlocks or MaxPoolIndices is left, and results of nodes have
///   run-time types;
/// - a value that has a name of the imported graph holds exactly what it held there.
/// With fold_constants disabled, nodes may remain whose data inputs are all constants.
void optimize(graph::Graph& graph, const std::vector<std::string>& disabled,
              graph::Remarks& remarks, Verify when = Verify::after_each_pass);

}  // namespace qfuse::passes
