#include "graph/ops/norms.h"

#include "core/error.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

using namespace reference;

DType BatchNorm::infer_type(const Operands& in) {
  for (const Operand& input : in) expect(input, kFloats);
  return in[0].type;
}

Shape BatchNorm::infer_shape(const Operands& in) {
  const Shape& x = in[0].shape;
  if (x.size() < 2) fail("{} has rank {}; expected at least 2", shown(in[0]), x.size());
  for (std::size_t i = 1; i < in.size(); ++i) expect_shape(in[i], {x[1]});
  return x;
}

Tensor BatchNorm::evaluate(const Call& call) const {
  return normalize(call.floats(0), {call.floats(1), call.floats(2), call.floats(3), call.floats(4)},
                   epsilon);
}

DType Normalize::infer_type(const Operands& in) { return common_float_type(in); }

Shape Normalize::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  normalized_run(*this, x);
  for (std::size_t i = 1; i < in.size(); ++i) {
    if (kind != Normalize::Kind::layer)
      expect_shape(in[i], {x[1]});
    else if (broadcast_shapes(x, in[i].shape) != x)
      fail("{} does not broadcast to {}", shown(in[i]), shown(in[0]));
  }
  return x;
}

Tensor Normalize::evaluate(const Call& call) const {
  const auto parameter = [&](std::size_t input) {
    if (kind == Normalize::Kind::layer) return call.spread(input);
    Shape channels(call.shape.size(), 1);
    channels[1] = call.shape[1];
    return broadcast(call.tensor(input).reshaped(channels), call.shape);
  };
  const Tensor standard = standardize(call.tensor(0), normalized_run(*this, call.shape), epsilon);
  const Tensor scaled = combine_numbers(Mul{}, standard, parameter(1), DType::f64);
  return call.in.size() > 2 ? combine_numbers(Add{}, scaled, parameter(2), call.type) : scaled;
}

bool Normalize::mixes_samples(const Operands& in) const {
  return kind == Kind::layer && is_batch(in, axis);
}

DType Softmax::infer_type(const Operands& in) { return common_float_type(in); }

Shape Softmax::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  resolve_axis(axis, x.size());
  return x;
}

Tensor Softmax::evaluate(const Call& call) const { return softmax(*this, call.tensor(0)); }

bool Softmax::mixes_samples(const Operands& in) const { return is_batch(in, axis); }

}  // namespace qfuse::graph
