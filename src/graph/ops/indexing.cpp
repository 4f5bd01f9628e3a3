#include "graph/ops/indexing.h"

#include <algorithm>

#include "core/error.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

using namespace reference;

namespace {

/// The data's shape, with the extent of `other` along `axis`.
Shape lines_of(const Operand& data, const Operand& other, std::size_t axis) {
  expect_rank(other, data.shape.size());
  Shape lines = data.shape;
  lines[axis] = other.shape[axis];
  if (broadcast_shapes(lines, other.shape) != lines)
    fail("{} does not fit {}", shown(other), shown(data));
  return lines;
}

}  // namespace

DType GatherElements::infer_type(const Operands& in) { return with_indices(in); }

Shape GatherElements::infer_shape(const Operands& in) const {
  const std::int64_t extent = in[0].shape[axis];
  for (const std::int64_t index : in[1].constant ? known_integers(in[1]) : Shape{}) {
    if (index < -extent || index >= extent)
      fail("index {} lies outside axis {} of {}", index, axis, shown(in[0]));
  }
  return lines_of(in[0], in[1], axis);
}

Tensor GatherElements::evaluate(const Call& call) const {
  return gather_elements(call.tensor(0), call.spread(1), axis);
}

DType Scatter::infer_type(const Operands& in) {
  expect(in[1], kIndices);
  return expect(in[2], {in[0].type});
}

Shape Scatter::infer_shape(const Operands& in) const {
  expect_shape(in[2], lines_of(in[0], in[1], axis));
  return in[0].shape;
}

Tensor Scatter::evaluate(const Call& call) const {
  return scatter(*this, call.tensor(0), broadcast(call.tensor(1), call.in[2].shape),
                 call.tensor(2));
}

DType CumSum::infer_type(const Operands& in) { return expect(in[0], kWideNumbers); }
Shape CumSum::infer_shape(const Operands& in) { return in[0].shape; }
Tensor CumSum::evaluate(const Call& call) const { return accumulate(*this, call.tensor(0)); }

DType Positions::infer_type(const Operands& in) { return expect(in[0], {DType::i64}); }
Shape Positions::infer_shape(const Operands& /*in*/) const { return {length}; }

Tensor Positions::evaluate(const Call& call) {
  std::vector<std::int64_t> places;
  for (std::int64_t place = 0; const std::int64_t sum : integers_of(call.tensor(0))) {
    if (sum > std::ssize(places)) places.push_back(place);
    ++place;
  }
  places.resize(call.shape.front());
  return from_integers(call.type, call.shape, places);
}

DType Check::infer_type(const Operands& in) const {
  const DType type = expect(in[0], kIndices);
  return gives_int32 ? DType::i32 : type;
}

Shape Check::infer_shape(const Operands& in) { return ArithmeticRules::infer_shape(in); }

Tensor Check::evaluate(const Call& call) const {
  std::vector<std::int64_t> x = integers_of(call.spread(0));
  const std::vector<std::int64_t> second = integers_of(call.spread(1));
  const std::vector<std::int64_t> third = integers_of(call.spread(2));
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (rule == Rule::range) {
      if (x[i] < second[i] || x[i] > third[i]) fail("{}", message);
    } else if (third[i] == 0) {
      x[i] = rule == Rule::index ? 0 : -1;
    } else {
      if (x[i] < 0 && second[i] > 0) x[i] += second[i];
      if (x[i] < 0 || x[i] >= second[i]) fail("{}", message);
    }
  }
  return from_integers(call.type, call.shape, x);
}

DType CastPort::infer_type(const Operands& /*in*/) const { return to; }
Shape CastPort::infer_shape(const Operands& in) { return in[0].shape; }
Tensor CastPort::evaluate(const Call& call) { return call.tensor(0); }

}  // namespace qfuse::graph
