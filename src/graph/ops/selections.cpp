#include "graph/ops/selections.h"

#include <algorithm>
#include <functional>

#include "core/error.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

using namespace reference;

namespace {

template <class Axis>
Shape outputs_of(const std::vector<Axis>& axes) {
  Shape result;
  for (const Axis& axis : axes) result.push_back(std::invoke(&Axis::output, axis));
  return result;
}

}  // namespace

DType Transpose::infer_type(const Operands& in) { return in[0].type; }

Shape Transpose::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  Shape result;
  for (const std::size_t axis : permutation_of(*this, x.size())) result.push_back(x[axis]);
  return result;
}

Tensor Transpose::evaluate(const Call& call) const {
  return transpose(call.tensor(0), permutation_of(*this, call.shape.size()));
}

DType Concat::infer_type(const Operands& in) { return common_type(in); }

Shape Concat::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  const std::size_t along = resolve_axis(axis, x.size());
  Shape result = x;
  result[along] = 0;
  for (const Operand& part : in) {
    expect_rank(part, x.size());
    Shape expected = x;
    expected[along] = part.shape[along];
    expect_shape(part, expected);
    if (__builtin_add_overflow(result[along], part.shape[along], &result[along]))
      fail("its result is too long");
  }
  return result;
}

Tensor Concat::evaluate(const Call& call) const {
  std::vector<Tensor> parts;
  for (std::size_t i = 0; i < call.in.size(); ++i) parts.push_back(call.tensor(i));
  return concatenate(parts, resolve_axis(axis, call.shape.size()), call.shape);
}

DType Slice::infer_type(const Operands& in) { return with_indices(in); }

Shape Slice::infer_shape(const Operands& in) const { return outputs_of(slice_of(*this, in)); }

Tensor Slice::evaluate(const Call& call) const {
  return slice(call.tensor(0), slice_of(*this, call.in));
}

bool Slice::mixes_samples(const Operands& in) const {
  // It must not drop samples of a larger batch either.
  constexpr std::int64_t kHugeBatch = std::int64_t{1} << 24;
  Operands huge = in;
  huge.front().shape.front() = kHugeBatch;
  const SliceAxis cut = slice_of(*this, huge).front();
  return cut.step != 1 || cut.output != kHugeBatch;
}

DType Split::infer_type(const Operands& in) { return with_indices(in); }

Shape Split::infer_shape(const Operands& in) const { return outputs_of(slice_of(*this, in)); }

Tensor Split::evaluate(const Call& call) const {
  return slice(call.tensor(0), slice_of(*this, call.in));
}

DType Pad::infer_type(const Operands& in) {
  expect(in[1], kIndices);
  expect_if_given(in, 2, {in[0].type});
  expect_if_given(in, 3, kIndices);
  return in[0].type;
}

Shape Pad::infer_shape(const Operands& in) const {
  if (is_given(in, 2)) expect_one_element(in[2]);
  const std::vector<PadAxis> pads = pads_of(in);
  for (const PadAxis& axis : pads)
    if (mode != Pad::Mode::constant && axis.input + std::min<std::int64_t>(axis.before, 0) +
                                               std::min<std::int64_t>(axis.after, 0) <
                                           1)
      fail("it crops a whole axis, which leaves nothing to pad with");
  return outputs_of(pads);
}

Tensor Pad::evaluate(const Call& call) const {
  return pad(call.tensor(0), mode, pads_of(call.in),
             is_given(call.in, 2) ? call.tensor(2) : Tensor(call.type, {}));
}

bool Pad::mixes_samples(const Operands& in) { return pads_of(in).front().before != 0; }

DType Resize::infer_type(const Operands& in) const {
  expect_if_given(in, 1, kAllFloats);
  expect_if_given(in, 2, kAllFloats);
  expect_if_given(in, 3, kIndices);
  return mode == Resize::Mode::nearest ? in[0].type : expect(in[0], kFloats);
}

Shape Resize::infer_shape(const Operands& in) const { return outputs_of(resize_of(*this, in)); }

Tensor Resize::evaluate(const Call& call) const {
  return resize(*this, call.tensor(0), resize_of(*this, call.in));
}

bool Resize::mixes_samples(const Operands& in) const {
  return !resize_of(*this, in).front().is_unchanged();
}

DType Gather::infer_type(const Operands& in) { return with_indices(in); }

Shape Gather::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  const auto along = position(x, axis);
  for (const std::int64_t index : in[1].constant ? known_integers(in[1]) : Shape{}) {
    if (index < -*along || index >= *along)
      fail("index {} lies outside axis {} of {}", index, axis, shown(in[0]));
  }
  Shape result(x.begin(), along);
  result.insert(result.end(), in[1].shape.begin(), in[1].shape.end());
  result.insert(result.end(), along + 1, x.end());
  return result;
}

Tensor Gather::evaluate(const Call& call) const {
  return gather(call.tensor(0), integers_of(call.tensor(1)),
                resolve_axis(axis, call.in[0].shape.size()))
      .reshaped(call.shape);
}

bool Gather::mixes_samples(const Operands& in) const { return is_batch(in, axis); }

DType Expand::infer_type(const Operands& in) { return with_indices(in); }

Shape Expand::infer_shape(const Operands& in) {
  const std::optional<Shape> result = broadcast_shapes(in[0].shape, known_integers(in[1]));
  if (!result)
    fail("{} does not broadcast with {}", shown(in[0]), list_text(known_integers(in[1])));
  return *result;
}

Tensor Expand::evaluate(const Call& call) { return call.spread(0); }

DType Tile::infer_type(const Operands& in) { return with_indices(in); }

Shape Tile::infer_shape(const Operands& in) {
  const Shape& x = in[0].shape;
  expect_shape(in[1], {std::ssize(x)});
  Shape result = known_integers(in[1]);
  for (std::size_t i = 0; i < x.size(); ++i) result[i] = element_count({result[i], x[i]});
  return result;
}

Tensor Tile::evaluate(const Call& call) { return tile(call.tensor(0), call.shape); }

DType MoveBlocks::infer_type(const Operands& in) { return in[0].type; }

Shape MoveBlocks::infer_shape(const Operands& in) const {
  return moves_of(*this, in[0].shape).result;
}

Tensor MoveBlocks::evaluate(const Call& call) const {
  const BlockMoves moves = moves_of(*this, call.in[0].shape);
  return transpose(call.tensor(0).reshaped(moves.parts), moves.permutation).reshaped(call.shape);
}

}  // namespace qfuse::graph
