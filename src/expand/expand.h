#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "expand/bounds.h"
#include "graph/bind.h"
#include "graph/graph.h"

// Between import and the passes. Once the inputs' shapes are known, this replaces all that the back
// ends do not run: composite operators, control flow, sequences, computed parameters, and sizes
// that depend on data. What is left has fixed shapes, so a run never waits for the host.

namespace qfuse::expand {

/// The outputs whose shapes depend on data. Each is an array of its largest shape, with the real
/// elements first.
struct Sizes {
  /// A further and last output of i64, which is not the model's. It lists the extents of those
  /// outputs, and then the results of the run's checks. Empty if there is neither.
  std::string output;
  std::map<std::string, std::int64_t> offsets;  ///< In that list, by output.
};

struct Expansion {
  graph::Graph graph;  ///< With shapes. The model's tensors have their names in it.
  Sizes sizes;
  /// The operands of the shape arithmetic that has decided branches and loops.
  std::vector<Tensor> decided_by;
};

/// Whether expand() does more than graph::bind_shapes().
bool needs_expansion(const graph::Graph& model);

/// Throws Error as graph::bind_shapes() does, and for bounds beyond the limits.
Expansion expand(const graph::Graph& model, const graph::InputShapes& shapes,
                 const Bounds& bounds = {});

/// Whether the graph of one expansion, under the other's input shapes, would be that of the other.
bool are_alike(const Expansion& a, const Expansion& b);

/// The model itself, with the shapes that its tensors have in the expansion.
graph::Graph with_shapes(const graph::Graph& model, const graph::InputShapes& shapes,
                         const Bounds& bounds = {});

}  // namespace qfuse::expand
