#include "graph/ops/reductions.h"

#include "core/elements.h"
#include "core/error.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

using namespace reference;

namespace {

/// Without its `axes`, or with 1 for each.
Shape reduced(const Shape& shape, const std::vector<bool>& axes, bool keep_dims) {
  Shape result;
  for (std::size_t i = 0; i < shape.size(); ++i)
    if (keep_dims || !axes[i]) result.push_back(axes[i] ? 1 : shape[i]);
  return result;
}

}  // namespace

DType Reduce::infer_type(const Operands& in) const {
  with_indices(in);
  const bool picks = kind == Reduce::Kind::max || kind == Reduce::Kind::min;
  return picks && !is_float8(in[0].type) ? in[0].type : expect(in[0], kWideNumbers);
}

Shape Reduce::infer_shape(const Operands& in) const {
  return reduced(in[0].shape, reduced_axes(*this, in), keep_dims);
}

Tensor Reduce::evaluate(const Call& call) const {
  return reduce(kind, call.tensor(0), reduced_axes(*this, call.in), call.shape);
}

DType ArgExtreme::infer_type(const Operands& in) {
  expect(in[0], kNumbers);
  return DType::i64;
}

Shape ArgExtreme::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  return reduced(x, marked_axes({axis}, x.size()), keep_dims);
}

Tensor ArgExtreme::evaluate(const Call& call) const {
  return find_extreme(*this, call.tensor(0)).reshaped(call.shape);
}

DType TopK::infer_type(const Operands& in) const {
  expect(in[0], kNumbers);
  with_indices(in);
  return gives_indices ? DType::i64 : in[0].type;
}

Shape TopK::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  expect_one_element(in[1]);
  const std::int64_t k = known_integers(in[1]).front();
  if (k < 0 || k > *position(x, axis))
    fail("k is {}, but axis {} of {} has length {}", k, axis, shown(in[0]), *position(x, axis));
  Shape result = x;
  result[resolve_axis(axis, x.size())] = k;
  return result;
}

Tensor TopK::evaluate(const Call& call) const {
  return top(*this, call.tensor(0), call.shape[resolve_axis(axis, call.shape.size())]);
}

}  // namespace qfuse::graph
