#include "expand/terms.h"

#include "core/error.h"
#include "expand/apply.h"
#include "expand/padding.h"
#include "expand/sizes.h"
#include "graph/permutation.h"
#include "graph/reference/reference.h"

namespace qfuse::expand {

using namespace graph;

Term operator+(const Term& a, const Side& b) { return apply_op(Add{}, {a, b.like(a)}); }
Term operator-(const Term& a, const Side& b) { return apply_op(Sub{}, {a, b.like(a)}); }
Term operator*(const Term& a, const Side& b) { return apply_op(Mul{}, {a, b.like(a)}); }
Term operator/(const Term& a, const Side& b) { return apply_op(Div{}, {a, b.like(a)}); }

Term combine(Combine::Kind kind, const Term& a, const Side& b) {
  return apply_op(Combine{kind}, {a, b.like(a)});
}

Term math(Math::Kind kind, const Term& x) { return apply_op(Math{kind}, {x}); }

Term where(const Term& condition, const Term& chosen, const Side& otherwise) {
  return apply_op(Where{}, {condition, chosen, otherwise.like(chosen)});
}

Term cast(const Term& x, DType type) { return x.type() == type ? x : apply_op(Cast{type}, {x}); }

Term reduce(Reduce::Kind kind, const Term& x, const Integers& axes, bool keep_dims) {
  return apply_op(Reduce{kind, keep_dims, true}, {x, x.builder->integers(axes)});
}

Term matmul(const Term& a, const Term& b) {
  return b.is_run_time() ? apply_op(MatrixProduct{}, {a, b}) : apply_op(MatMul{}, {a, b});
}

Term transpose(const Term& x, const Integers& axes) {
  const Permutation order = permutation_of(Transpose{axes}, x.rank());
  if (!x.is_open() && !reorders_elements(x.shape(), order) && order.size() > 0 && order[0] == 0)
    return reshape(x, permuted(x.extents, order));
  return order == identity(x.rank()) ? x : apply_op(Transpose{axes}, {x});
}

Term move_axis(const Term& x, std::int64_t from, std::int64_t to) {
  Integers axes = transpose_by(identity(x.rank())).permutation;
  const auto moved = static_cast<std::int64_t>(resolve_axis(from, x.rank()));
  axes.erase(axes.begin() + moved);
  axes.insert(axes.begin() + static_cast<std::ptrdiff_t>(resolve_axis(to, x.rank())), moved);
  return transpose(x, axes);
}

Term unsqueeze(const Term& x, std::int64_t axis) {
  return apply_op(Unsqueeze{}, {x, x.builder->integers({axis})});
}

Term squeeze(const Term& x, std::int64_t axis) {
  return apply_op(Squeeze{}, {x, x.builder->integers({axis})});
}

Term flatten(const Term& x) { return reshape(x, {volume(*x.builder, x.extents)}); }

Term slice(const Term& x, std::int64_t axis, std::int64_t start, std::int64_t end,
           std::int64_t step) {
  if (start == 0 && step == 1 && x.extent(axis) == end) return x;
  Builder& b = *x.builder;
  return apply_op(
      Slice{}, {x, b.integers({start}), b.integers({end}), b.integers({axis}), b.integers({step})});
}

Term pick(const Term& x, std::int64_t axis, std::int64_t index) {
  return squeeze(slice(x, axis, index, index + 1), axis);
}

Term concat(const Terms& parts, std::int64_t axis) {
  if (parts.empty()) fail("it has nothing to join");
  return parts.size() == 1 ? parts.front() : apply_op(Concat{axis}, parts);
}

Term stack(Terms parts, std::int64_t axis) {
  for (Term& part : parts) part = unsqueeze(part, axis);
  return concat(parts, axis);
}

Term gather(const Term& x, const Term& indices, std::int64_t axis) {
  return apply_op(Gather{axis}, {x, indices});
}

Term broadcast(const Term& x, const Counts& extents) {
  if (x.extents == extents) return x;
  return apply_op(Expand{}, {x, tensor_of(*x.builder, extents, {std::ssize(extents)})});
}

Term pad(const Term& x, std::int64_t axis, std::int64_t count, double value) {
  if (count == 0) return x;
  Builder& b = *x.builder;
  return apply_op(Pad{},
                  {x, b.integers({0, count}), b.number(value, x.type()), b.integers({axis})});
}

Term top_indices(const Term& x, std::int64_t count, bool largest) {
  return apply_op(TopK{-1, largest, true}, {x, x.builder->integers({count})});
}

Term numbers_below(Builder& builder, const Count& count) {
  return builder.iota(count.most()).with_extents({count});
}

Term along_axis(const Term& list, std::size_t axis, std::size_t rank) {
  Counts extents(rank - axis, 1);
  extents.front() = volume(*list.builder, list.extents);
  return reshape(list, extents);
}

Integers fixed_integers(const Term& parameter) {
  const std::optional<Tensor> elements = parameter.known();
  if (!elements)
    fail("'{}' depends on an input of the model; expected a constant",
         parameter.builder->graph().name(parameter.id));
  return integers_of(reference::converted(*elements, DType::i64));
}

std::int64_t fixed_integer(const Term& parameter) {
  const Integers all = fixed_integers(parameter);
  if (all.size() != 1) fail("{} has {} elements; expected one", parameter.shown(), all.size());
  return all.front();
}

void require_rank(const Term& x, std::size_t rank) {
  if (x.rank() != rank) fail("{} has rank {}; expected {}", x.shown(), x.rank(), rank);
}

}  // namespace qfuse::expand
