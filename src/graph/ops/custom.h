#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "graph/ops/definition.h"
#include "qfuse/custom.h"

namespace qfuse::graph {

/// A node of a user's operator, at known shapes.
struct CustomInstance {
  const CustomOperator* op;  ///< Registered operators are never destroyed.
  CustomNode node;
  CustomKernel kernel;  ///< If the operator has one.

  /// Throws Error if the operator has no code for the CPU.
  void require_cpu_code() const;
};

/// One output of such a node. Those of one instance have the same inputs, and become one layer.
struct Custom {
  static constexpr Signature kSignature{"custom operator", 1, SIZE_MAX, SIZE_MAX};
  std::shared_ptr<const CustomInstance> instance;
  std::size_t output = 0;

  DType infer_type(const Operands& in) const;
  Shape infer_shape(const Operands& in) const;
  Tensor evaluate(const Call& call) const;
  static bool mixes_samples(const Operands& /*in*/) { return true; }
};

}  // namespace qfuse::graph
