#pragma once

#include <type_traits>
#include <variant>

#include "graph/ops/activations.h"
#include "graph/ops/arithmetic.h"
#include "graph/ops/codes.h"
#include "graph/ops/composite.h"
#include "graph/ops/custom.h"
#include "graph/ops/geometry.h"
#include "graph/ops/indexing.h"
#include "graph/ops/norms.h"
#include "graph/ops/pools.h"
#include "graph/ops/products.h"
#include "graph/ops/reductions.h"
#include "graph/ops/selections.h"
#include "graph/ops/shapes.h"

// To add an operator, define it in one of those files as graph/ops/definition.h describes, and list
// it in Op. One that is a composition of others only needs an entry in onnx/compositions.cpp,
// or in src/expand/operators if its steps depend on shapes.

namespace qfuse::graph {

/// Split, MoveBlocks, MaxPoolIndices, IntegerProduct, ShapeOf and Range are gone after
/// passes::optimize().
using Op =
    std::variant<Conv, ConvTranspose, Gemm, MatMul, MatrixProduct, BatchNorm, Normalize, Softmax,
                 Relu, Clip, LeakyRelu, PRelu, Sigmoid, Tanh, HardSigmoid, HardSwish, Swish, Gelu,
                 Erf, Softplus, Mish, Pow, Math, Combine, Where, Add, Sub, Mul, Div, MaxPool,
                 AveragePool, GlobalAveragePool, GlobalMaxPool, ReduceMean, Reduce, ArgExtreme,
                 TopK, Flatten, Reshape, Squeeze, Unsqueeze, Transpose, Identity, Cast, Quantize,
                 Dequantize, Concat, Slice, Pad, Resize, Gather, Expand, Tile, Split, MoveBlocks,
                 MaxPoolIndices, IntegerProduct, ShapeOf, Range, Bitwise, Composite, Part,
                 GatherElements, Scatter, CumSum, Positions, Check, CastPort, GridSample,
                 PoolRegions, Suppress, Custom, Attention, FitFrame, WeightedSamples>;

const Signature& signature(const Op& op);

template <class... Kinds>
bool is(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

template <class Kind, class... Kinds>
concept OneOf = (std::is_same_v<Kind, Kinds> || ...);

/// An activation: a function of each element of input 0. Any other input is a parameter of one
/// element.
template <class Kind>
concept Unary = OneOf<Kind, Relu, Clip, LeakyRelu, Sigmoid, Tanh, HardSigmoid, HardSwish, Swish,
                      Gelu, Erf, Softplus, Mish, Pow>;

/// A function of the elements of two inputs, which broadcast to the result.
template <class Kind>
concept Binary = OneOf<Kind, Add, Sub, Mul, Div, PRelu>;

/// No ONNX node has just its meaning.
template <class Kind>
concept Internal =
    OneOf<Kind, Composite, Part, GatherElements, Scatter, CumSum, Positions, Check, CastPort,
          GridSample, PoolRegions, Suppress, Custom, Attention, FitFrame, WeightedSamples>;

bool is_unary(const Op& op);
bool is_binary(const Op& op);

/// Whether the result is input 0, element for element, under a shape that may differ.
inline bool is_reshape(const Op& op) {
  return is<Flatten, Reshape, Squeeze, Unsqueeze, Identity>(op);
}

/// Whether input 1 is a tensor of weights.
inline bool has_weights(const Op& op) { return is<Conv, ConvTranspose, Gemm, MatMul>(op); }

/// Whether this parameter may depend on the elements of model inputs all the same. src/expand then
/// replaces the node.
inline bool may_be_computed(const Op& op, std::size_t input) {
  if (is<Slice>(op)) return input <= 2;
  if (is<Pad>(op)) return input == 2;
  if (is<Range>(op)) return input <= 1;
  if (is<Resize>(op)) return input == 3;
  return has_weights(op) || is<BatchNorm, Normalize, Clip, TopK, Expand>(op);
}

}  // namespace qfuse::graph
