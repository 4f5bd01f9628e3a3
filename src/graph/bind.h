#pragma once

#include <map>
#include <string>

#include "graph/graph.h"

namespace qfuse::graph {

using InputShapes = std::map<std::string, Shape>;

/// A copy of `graph` in which every value has a shape; the ports keep their declared shapes.
/// It must be expanded already: see expand/expand.h.
/// An input that is declared with fixed extents only may be left out of `shapes`.
/// Throws Error for an unknown name, a missing shape, a shape that contradicts the declared one,
/// and for a node that cannot take the shapes that reach it.
Graph bind_shapes(const Graph& graph, const InputShapes& shapes);

/// The shape of each input, checked likewise.
std::vector<Shape> shapes_in_order(const Graph& graph, const InputShapes& shapes);

/// Throws Error, which lists the model's inputs, unless one of them has this name.
void check_input_name(const Graph& graph, const std::string& name);

/// Throws Error if `shape` is empty or contradicts the one that `input` declares.
void check_input_shape(const Graph& graph, const Port& input, const Shape& shape);

}  // namespace qfuse::graph
