#pragma once

#include <cstdint>

#include "graph/bind.h"
#include "graph/graph.h"
#include "graph/interpreter.h"
#include "plan/plan.h"

namespace qfuse::engine {

/// `given`, with a shape for every other input of `graph`. A symbolic extent is that of its symbol
/// in `given`, else the one in `earlier`, else 1 if it is the batch size, else an Error.
graph::InputShapes complete_shapes(const graph::Graph& graph, const graph::InputShapes& given,
                                   const graph::InputShapes& earlier);

/// The batch size at which `plan` runs `inputs`. Throws Error unless they are all of its inputs,
/// each with the right type and shape.
std::int64_t batch_of(const plan::Plan& plan, const graph::Tensors& inputs);

Shape shape_at(const plan::Plan& plan, const plan::Port& port, std::int64_t batch);

/// The position of the port called `name`. `role` is "input" or "output", for the Error.
std::size_t port_index(const std::vector<plan::Port>& ports, std::string_view name,
                       std::string_view role);

/// `inputs`, or generated ones if it is empty.
graph::Tensors or_samples(const plan::Plan& plan, const graph::Tensors& inputs);

}  // namespace qfuse::engine
