#pragma once

#include <cstdint>
#include <vector>

#include "expand/builder.h"

// Short names for apply_op(). All of them take open tensors, and axes that count from the end.

namespace qfuse::expand {

using Integers = std::vector<std::int64_t>;

/// One side of an operator: a tensor, or a number that takes the other side's type.
class Side {
 public:
  Side(Term term) : term_(std::move(term)) {}  // NOLINT(google-explicit-constructor)
  Side(double number) : number_(number) {}     // NOLINT(google-explicit-constructor)

  Term like(const Term& other) const {
    return term_ ? *term_ : other.builder->number(number_, other.type());
  }

 private:
  std::optional<Term> term_;
  double number_ = 0;
};

Term operator+(const Term& a, const Side& b);
Term operator-(const Term& a, const Side& b);
Term operator*(const Term& a, const Side& b);
Term operator/(const Term& a, const Side& b);

Term combine(graph::Combine::Kind kind, const Term& a, const Side& b);
Term math(graph::Math::Kind kind, const Term& x);
inline Term less(const Term& a, const Side& b) { return combine(graph::Combine::Kind::less, a, b); }
inline Term greater(const Term& a, const Side& b) {
  return combine(graph::Combine::Kind::greater, a, b);
}
inline Term equal(const Term& a, const Side& b) {
  return combine(graph::Combine::Kind::equal, a, b);
}
inline Term both(const Term& a, const Term& b) { return combine(graph::Combine::Kind::both, a, b); }
inline Term negated(const Term& x) { return math(graph::Math::Kind::negation, x); }
Term where(const Term& condition, const Term& chosen, const Side& otherwise);
Term cast(const Term& x, DType type);

Term reduce(graph::Reduce::Kind kind, const Term& x, const Integers& axes, bool keep_dims = true);
Term matmul(const Term& a, const Term& b);

Term transpose(const Term& x, const Integers& axes);
/// Takes one axis to another place, and leaves the order of the rest.
Term move_axis(const Term& x, std::int64_t from, std::int64_t to);
Term unsqueeze(const Term& x, std::int64_t axis);
Term squeeze(const Term& x, std::int64_t axis);
/// As a list.
Term flatten(const Term& x);
Term slice(const Term& x, std::int64_t axis, std::int64_t start, std::int64_t end,
           std::int64_t step = 1);
/// What has this index along the axis, without that axis.
Term pick(const Term& x, std::int64_t axis, std::int64_t index);
Term concat(const Terms& parts, std::int64_t axis);
/// Along a new axis.
Term stack(Terms parts, std::int64_t axis);
Term gather(const Term& x, const Term& indices, std::int64_t axis);
Term broadcast(const Term& x, const Counts& extents);
/// Adds `count` elements at the end of an axis.
Term pad(const Term& x, std::int64_t axis, std::int64_t count, double value);
/// Where the `count` largest or smallest lie along the last axis, in order.
Term top_indices(const Term& x, std::int64_t count, bool largest);

/// The i64 numbers from 0 up to `count`.
Term numbers_below(Builder& builder, const Count& count);

/// A list that runs along `axis` of a tensor of this rank, so that it broadcasts to that.
Term along_axis(const Term& list, std::size_t axis, std::size_t rank);

/// The elements of a parameter. Throws Error if they depend on data.
Integers fixed_integers(const Term& parameter);
std::int64_t fixed_integer(const Term& parameter);

void require_rank(const Term& x, std::size_t rank);

}  // namespace qfuse::expand
