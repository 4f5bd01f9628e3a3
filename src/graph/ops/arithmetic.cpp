#include "graph/ops/arithmetic.h"

#include "core/elements.h"
#include "core/error.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

using namespace reference;

namespace {

Shape common_shape(const Operands& in) {
  std::optional<Shape> result = in[0].shape;
  for (const Operand& input : in)
    if (result && input.shape != *result)
      result = broadcast_shapes(*std::move(result), input.shape);
  if (result) return *std::move(result);
  for (const Operand& input : in)
    for (const Operand& other : in)
      if (!broadcast_shapes(input.shape, other.shape))
        fail("{} and {} do not broadcast to one shape", shown(input), shown(other));
  bug("shapes that broadcast in pairs must do so together");
}

}  // namespace

DType ArithmeticRules::infer_type(const Operands& in) { return common_type(in, kNumbers); }

Shape ArithmeticRules::infer_shape(const Operands& in) { return common_shape(in); }

Tensor ArithmeticRules::evaluate(const Call& call) const {
  if (!is_half_or_single(call.type))
    return combine_numbers(op, call.spread(0), call.spread(1), call.type);
  return combine_elements(op, broadcast(call.floats(0), call.shape),
                          broadcast(call.floats(1), call.shape));
}

DType Math::infer_type(const Operands& in) const {
  if (kind == Math::Kind::negation) return expect(in[0], kBooleans);
  return expect(in[0], kind == Math::Kind::abs || kind == Math::Kind::sign ? kNumbers : kAllFloats);
}

Shape Math::infer_shape(const Operands& in) { return in[0].shape; }

Tensor Math::evaluate(const Call& call) const { return map_numbers(*this, call.tensor(0)); }

DType Combine::infer_type(const Operands& in) const {
  if (kind == Combine::Kind::pow) {
    expect(in[1], kNumbers);
    return expect(in[0], kWideNumbers);
  }
  if (kind < Combine::Kind::equal) return common_type(in, kNumbers);
  if (kind == Combine::Kind::equal && in[0].type == DType::boolean) return common_type(in);
  common_type(in, kind < Combine::Kind::both ? kNumbers : kBooleans);
  return DType::boolean;
}

Shape Combine::infer_shape(const Operands& in) { return common_shape(in); }

Tensor Combine::evaluate(const Call& call) const {
  return combine_numbers(*this, call.spread(0), call.spread(1), call.type);
}

DType Bitwise::infer_type(const Operands& in) const {
  if (kind == Kind::shift && direction == Direction::none) fail("it has no direction");
  return common_type(in, {DType::i8, DType::u8, DType::i32, DType::i64});
}

Shape Bitwise::infer_shape(const Operands& in) { return common_shape(in); }

Tensor Bitwise::evaluate(const Call& call) const {
  return combine_bits(*this, call.spread(0), call.spread(1));
}

DType Where::infer_type(const Operands& in) {
  expect(in[0], kBooleans);
  return expect(in[2], {in[1].type});
}

Shape Where::infer_shape(const Operands& in) { return common_shape(in); }

Tensor Where::evaluate(const Call& call) {
  return select(call.spread(0), call.spread(1), call.spread(2));
}

DType PRelu::infer_type(const Operands& in) { return common_float_type(in); }

Shape PRelu::infer_shape(const Operands& in) {
  const Shape& x = in[0].shape;
  if (broadcast_shapes(x, in[1].shape) != x)
    fail("the slopes {} do not broadcast to {}", shown(in[1]), shown(in[0]));
  return x;
}

Tensor PRelu::evaluate(const Call& call) const { return ArithmeticRules{*this}.evaluate(call); }

DType Cast::infer_type(const Operands& in) const {
  if (is_float8(in[0].type) || is_float8(to))
    fail("it converts {} to {}; expected floats of 16 bits or more, integers or booleans",
         to_string(in[0].type), to_string(to));
  return to;
}

Shape Cast::infer_shape(const Operands& in) { return in[0].shape; }

Tensor Cast::evaluate(const Call& call) { return call.tensor(0); }

}  // namespace qfuse::graph
