#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "graph/ops/definition.h"
#include "qfuse/custom.h"

// Operators that stay whole until the shapes are known. src/expand then replaces them, so no pass
// or back end meets one.

namespace qfuse::graph {

class Graph;

/// An ONNX node as the file states it. Its own result only links it to its Parts.
///
/// Its inputs are those of the ONNX node that are present, and then the captures: the outer values
/// that its bodies read. Each body's last inputs are all the captures.
struct Composite {
  Signature signature;
  std::string_view domain;
  std::int64_t oldest_opset = 0;  ///< In which it means the same.
  Attributes attributes;
  std::map<std::string, std::shared_ptr<const Graph>, std::less<>> bodies;
  std::vector<bool> has_input;  ///< For each place in the ONNX node's list.
  std::vector<bool> has_output;
  std::size_t captures = 0;

  static DType infer_type(const Operands& in);
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return true; }
};

/// One output of the Composite that is its input.
struct Part {
  static constexpr Signature kSignature{"Part"};
  std::size_t output = 0;
  DType type = DType::f32;
  bool is_run_time = false;
  bool is_sequence = false;
  bool decides_size = false;  ///< Whether its shape may depend on the elements of the inputs.

  DType infer_type(const Operands& in) const;
  static Shape infer_shape(const Operands& in);
  static Tensor evaluate(const Call& call);
  static bool mixes_samples(const Operands& /*in*/) { return true; }
};

}  // namespace qfuse::graph
