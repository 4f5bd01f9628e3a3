#pragma once

#include <string>

#include "expand/builder.h"

// Arithmetic on Counts, and checks of them. What a Count's own form cannot say becomes a new
// symbol.

namespace qfuse::expand {

/// An i64 scalar.
Term scalar_of(Builder& builder, const Count& count);
Term tensor_of(Builder& builder, const Counts& numbers, const Shape& shape,
               DType type = DType::i64);

/// The elements of a short tensor of integers or booleans, however they come about.
Counts numbers_of(const Term& x);
Count number_of(const Term& x);

Count product(Builder& builder, const Count& a, const Count& b);
Count volume(Builder& builder, const Counts& extents);
/// Truncates. The divisor is not negative, and 0 counts as 1.
Count quotient(Builder& builder, const Count& a, const Count& divisor);
Count minimum(Builder& builder, const Count& a, const Count& b);
Count maximum(Builder& builder, const Count& a, const Count& b);
/// These two give 1 or 0.
Count is_less(Builder& builder, const Count& a, const Count& b);
Count is_equal(Builder& builder, const Count& a, const Count& b);
Count choose(Builder& builder, const Count& condition, const Count& chosen, const Count& otherwise);

/// The same number, of which the caller knows more.
Count narrowed(Builder& builder, const Count& count, std::int64_t least, std::int64_t most);

/// The same number, in a run that fails with `problem` unless it lies in that range. Throws Error
/// if it never does.
Count checked(Builder& builder, const Count& count, const Count& least, const Count& most,
              const std::string& problem);

/// The better known of two numbers that must be equal.
Count agreed(Builder& builder, const Count& a, const Count& b, const std::string& problem);

/// A number that is to be an extent of a new tensor: checked against 0, and against the user's
/// bound. Throws Error if nothing bounds it.
Count as_extent(Builder& builder, const Count& count);

}  // namespace qfuse::expand
