#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "graph/graph.h"

namespace qfuse::expand {

/// An i64 scalar that a run computes, and what is known of it before.
struct Symbol {
  graph::ValueId value;
  std::int64_t least;
  std::int64_t most;

  auto operator<=>(const Symbol&) const = default;
};

/// A whole number that may depend on data: a constant plus multiples of symbols. That form shows
/// that n + (300 - n) is fixed, and that 4 * n rows divide by 4. Its arithmetic saturates.
class Count {
 public:
  Count(std::int64_t number = 0) : constant_(number) {}  // NOLINT(google-explicit-constructor)
  explicit Count(const Symbol& symbol);

  bool is_fixed() const { return factors_.empty(); }
  std::int64_t least() const { return bound(false); }
  std::int64_t most() const { return bound(true); }

  std::int64_t constant() const { return constant_; }
  const std::map<Symbol, std::int64_t>& factors() const { return factors_; }

  /// The quotient, if it has this form and leaves no remainder in any run.
  std::optional<Count> divided_by(const Count& divisor) const;

  friend Count operator+(Count a, const Count& b);
  friend Count operator-(const Count& a, const Count& b) { return a + b * -1; }
  friend Count operator*(Count a, std::int64_t factor);

  // The order is only for keys.
  auto operator<=>(const Count&) const = default;

 private:
  std::int64_t bound(bool is_upper) const;

  std::int64_t constant_ = 0;
  std::map<Symbol, std::int64_t> factors_;  ///< None is 0.
};

using Counts = std::vector<Count>;

inline Counts counts_of(const Shape& shape) { return {shape.begin(), shape.end()}; }

/// The most that each can be.
Shape capacity_of(const Counts& extents);

bool are_fixed(const Counts& counts);

std::int64_t saturated_product(std::int64_t a, std::int64_t b);

}  // namespace qfuse::expand
