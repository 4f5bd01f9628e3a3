#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "graph/bind.h"
#include "graph/graph.h"
#include "graph/interpreter.h"
#include "plan/ir/plan.h"

namespace qfuse::engine {

/// `given`, with a shape for every other input of `graph`. A symbolic extent is that of its symbol
/// in `given`, else the one in `earlier`, else 1 if it is the batch size, else an Error.
graph::InputShapes complete_shapes(const graph::Graph& graph, const graph::InputShapes& given,
                                   const graph::InputShapes& earlier);

graph::InputShapes shapes_of(const graph::Tensors& inputs);

/// Throws Error unless `inputs` are all of the plan's, each of the right type.
void require_types(const plan::Plan& plan, const graph::Tensors& inputs);

/// The batch size at which some of the plan's inputs have these shapes, if there is one.
std::optional<std::int64_t> fitting_batch(const plan::Plan& plan, const graph::InputShapes& arrays);

/// Throws the Error that says why there is none.
[[noreturn]] void refuse_shapes(const plan::Plan& plan, const graph::InputShapes& arrays);

/// The batch size at which `plan` runs `inputs`. Throws Error unless they are all of its inputs,
/// each with the right type and shape.
std::int64_t batch_of(const plan::Plan& plan, const graph::Tensors& inputs);

Shape shape_at(const plan::Plan& plan, const plan::Port& port, std::int64_t batch);

/// The position of the port called `name`. `role` is "input" or "output", for the Error.
std::size_t port_index(std::span<const plan::Port> ports, std::string_view name,
                       std::string_view role);

/// `inputs`, or generated ones if it is empty.
graph::Tensors or_samples(const plan::Plan& plan, const graph::Tensors& inputs);

/// NumPy's default, float64, serves any input of floats. Throws Error for a number beyond those.
Tensor in_type_of(const plan::Port& port, const Tensor& given);

}  // namespace qfuse::engine
