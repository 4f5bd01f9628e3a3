#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "qfuse/tensor.h"

// An operator is a struct of its attributes, with the meaning and the order of inputs that the
// newest ONNX gives it. Optional inputs that are absent are left off the end; one before a later
// input is a constant without elements. A node has one result, so an ONNX node with several becomes
// a node for each.
//
// Its members define it:
//   kSignature           or kSignatures, one for each value of its member `kind`
//   attributes(access)   names them once for import and export, if it has any
//   infer_type(in)       makes every check that needs no shapes
//   infer_shape(in)      makes the others; the elements of integer parameters are known
//   evaluate(call)       the literal result, which is then converted to the node's type
//   mixes_samples(in)    whether a sample's result may depend on other samples, even where the
//                        result keeps their number as its first extent
//
// Errors say what was found and expected; callers add the node.

namespace qfuse::graph {

struct Signature {
  std::string_view name;  ///< In ONNX.
  std::size_t fewest_inputs = 1;
  std::size_t most_inputs = 1;
  /// Inputs from this one on are parameters: they must not depend on the elements of model inputs.
  std::size_t first_parameter = 1;
};

struct Operand;
using Operands = std::vector<Operand>;

struct Call;

}  // namespace qfuse::graph
