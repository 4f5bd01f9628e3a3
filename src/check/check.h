#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/interpreter.h"
#include "plan/backend.h"

namespace qfuse::check {

/// One output of a layer against the literal graph's value.
struct OutputCheck {
  std::string value;
  DType type = DType::f32;
  std::int64_t elements = 0;
  std::int64_t flipped = 0;  ///< Elements for which a quantization rounded the other way.
  std::int64_t ties = 0;     ///< Further ones, where an average lies exactly between two codes.
  double largest_difference = 0;  ///< In codes, if the output holds codes.
  double relative_error = 0;      ///< L2, without the flipped elements.
  std::string fault;              ///< If not empty: the bound that it breaks.
};

struct LayerCheck {
  std::string name;
  /// Without those that the imported graph lacks: the layer that reads them is judged for both.
  std::vector<OutputCheck> outputs;

  bool passed() const;
};

struct CheckReport {
  std::vector<LayerCheck> layers;  ///< In the plan's order.

  /// Null if all layers pass.
  const LayerCheck* first_failure() const;
  bool passed() const { return first_failure() == nullptr; }
};

/// Runs each layer of `program`, which `backend` compiled, on the values that the literal
/// interpreter computes for `imported`, and compares its outputs with the interpreter's. The inputs
/// have the shapes of the plan's ports, at any batch size if the plan allows that. It has `backend`
/// compile the Layer::parts of fused layers.
CheckReport compare(const graph::Graph& imported, const plan::Program& program,
                    plan::Backend& backend, const graph::Tensors& inputs);

}  // namespace qfuse::check
