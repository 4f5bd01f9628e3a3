#include "graph/ops/geometry.h"

#include "core/error.h"
#include "graph/interpreter.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

using namespace reference;

DType GridSample::infer_type(const Operands& in) {
  expect(in[1], kFloats);
  return expect(in[0], kFloats);
}

Shape GridSample::infer_shape(const Operands& in) {
  const Shape& x = in[0].shape;
  const Shape& grid = in[1].shape;
  if (x.size() < 3 || x.size() > 5) fail("{} has rank {}; expected 3 to 5", shown(in[0]), x.size());
  if (grid.size() != x.size() || grid.front() != x.front() || grid.back() != std::ssize(x) - 2)
    fail("the grid {} does not fit {}", shown(in[1]), shown(in[0]));
  Shape result{x[0], x[1]};
  result.insert(result.end(), grid.begin() + 1, grid.end() - 1);
  return result;
}

Tensor GridSample::evaluate(const Call& call) const {
  return sample_grid(*this, call.floats(0), call.floats(1), call.shape);
}

DType WeightedSamples::infer_type(const Operands& in) {
  for (const Operand& input : in) expect(input, kFloats);
  return in[0].type;
}

Shape WeightedSamples::infer_shape(const Operands& in) {
  for (const Operand& input : in) expect_rank(input, 5);
  return {in[0].shape[0], in[0].shape[1], 1, in[0].shape[2], in[1].shape[2]};
}

Tensor WeightedSamples::evaluate(const Call& call) const {
  const auto of_each_head = [&](std::size_t input) {
    const Shape& shape = call.in[input].shape;
    return call.floats(input).reshaped({shape[0] * shape[1], shape[2], shape[3], shape[4]});
  };
  const std::size_t weights = call.in.size() - 1;
  std::vector<Tensor> levels;
  for (std::size_t i = 0; i < weights; i += 2)
    levels.push_back(graph::evaluate(sampling, {of_each_head(i), of_each_head(i + 1)}));
  const Tensor terms =
      graph::evaluate(Mul{}, {graph::evaluate(Concat{3}, levels), of_each_head(weights)});
  const Tensor last_axis = from_integers(DType::i64, {1}, {3});
  return graph::evaluate(Reduce{}, {terms, last_axis}).reshaped(call.shape);
}

DType PoolRegions::infer_type(const Operands& in) { return GridSample::infer_type(in); }

Shape PoolRegions::infer_shape(const Operands& in) const {
  return {1, in[0].shape[1], in[1].shape[0], height, width};
}

Tensor PoolRegions::evaluate(const Call& call) const {
  return pool_regions(*this, call.floats(0), call.floats(1), call.shape);
}

DType Suppress::infer_type(const Operands& in) {
  for (const Operand& input : in) expect(input, kFloats);
  return DType::i64;
}

Shape Suppress::infer_shape(const Operands& in) const {
  return {in[0].shape[0], in[0].shape[1], limit};
}

Tensor Suppress::evaluate(const Call& call) const {
  Shape boxes = call.in[0].shape;
  boxes.push_back(4);
  return suppress(call.floats(0), broadcast(call.floats(1), boxes),
                  static_cast<float>(call.number(2)), limit);
}

DType FitFrame::infer_type(const Operands& in) {
  expect(in[0], {DType::u8});
  return DType::f32;
}

Shape FitFrame::infer_shape(const Operands& in) const {
  return {in[0].shape[0], channels == Channels::grey ? 1 : 3, rows.result, columns.result};
}

Tensor FitFrame::evaluate(const Call& call) const {
  return fit_frames(*this, call.tensor(0), call.shape);
}

}  // namespace qfuse::graph
