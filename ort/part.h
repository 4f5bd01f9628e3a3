#pragma once

#include <onnxruntime_cxx_api.h>

#include <vector>

#include "qfuse/model.h"

namespace qfuse::ort {

/// Nodes of ONNX Runtime's graph, in an order in which they can run.
using Part = std::vector<Ort::ConstNode>;

/// Also those that its branches or its body read. Omitted inputs are left out.
std::vector<Ort::ConstValueInfo> operands_of(const Ort::ConstNode& node);

/// The part as a model of its own. Its inputs are what it reads from outside, except constants, and
/// its outputs are what others read from it. Throws if qfuse cannot import that.
Model model_of(const Part& part, const Ort::ConstGraph& graph);

/// The same for a graph that ONNX Runtime has cut out.
Model model_of(const Ort::ConstGraph& graph);

/// Whether it can be built before the first run shows the shapes.
bool has_fixed_shapes(const Model& model);

}  // namespace qfuse::ort
