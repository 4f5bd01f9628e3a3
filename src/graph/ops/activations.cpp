#include "graph/ops/activations.h"

#include <algorithm>

#include "core/elements.h"
#include "core/error.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

using namespace reference;

DType ActivationRules::infer_type(const Operands& in) { return common_float_type(in); }

Shape ActivationRules::infer_shape(const Operands& in) {
  const Shape& x = in[0].shape;
  for (std::size_t i = 1; i < in.size(); ++i) {
    if (element_count(in[i].shape) != 1 || in[i].shape.size() > std::max<std::size_t>(x.size(), 1))
      fail("'{}' has shape {}; expected a scalar", in[i].name, to_string(in[i].shape));
  }
  return x;
}

Tensor ActivationRules::evaluate(const Call& call) const {
  std::vector<double> parameters;
  for (std::size_t i = 1; i < call.in.size(); ++i) parameters.push_back(call.number(i));
  return map_elements(op, call.floats(0), parameters);
}

DType Clip::infer_type(const Operands& in) { return common_type(in, kNumbers); }

Shape Clip::infer_shape(const Operands& in) { return ActivationRules::infer_shape(in); }

Tensor Clip::evaluate(const Call& call) const {
  if (is_half_or_single(call.type)) return ActivationRules{*this}.evaluate(call);
  Tensor x = call.tensor(0);
  for (std::size_t i = 1; i < call.in.size(); ++i)
    x = combine_numbers(Combine{i == 1 ? Combine::Kind::max : Combine::Kind::min}, x,
                        broadcast(call.tensor(i).reshaped({}), call.shape), call.type);
  return x;
}

DType Pow::infer_type(const Operands& in) {
  expect(in[1], kWideNumbers);
  return expect(in[0], kFloats);
}

Shape Pow::infer_shape(const Operands& in) { return ActivationRules::infer_shape(in); }

Tensor Pow::evaluate(const Call& call) const { return ActivationRules{*this}.evaluate(call); }

}  // namespace qfuse::graph
