#include "expand/count.h"

#include <algorithm>

namespace qfuse::expand {
namespace {

std::int64_t saturated_sum(std::int64_t a, std::int64_t b) {
  std::int64_t sum = 0;
  return !__builtin_add_overflow(a, b, &sum) ? sum : a < 0 ? INT64_MIN : INT64_MAX;
}

}  // namespace

std::int64_t saturated_product(std::int64_t a, std::int64_t b) {
  std::int64_t product = 0;
  return !__builtin_mul_overflow(a, b, &product) ? product
         : (a < 0) != (b < 0)                    ? INT64_MIN
                                                 : INT64_MAX;
}

Count::Count(const Symbol& symbol) {
  if (symbol.least >= symbol.most)
    constant_ = symbol.most;
  else
    factors_[symbol] = 1;
}

std::int64_t Count::bound(bool is_upper) const {
  const std::int64_t endless = is_upper ? INT64_MAX : INT64_MIN;
  std::int64_t sum = constant_;
  for (const auto& [symbol, factor] : factors_) {
    const std::int64_t term =
        saturated_product(factor, (factor > 0) == is_upper ? symbol.most : symbol.least);
    sum = term == endless ? endless : saturated_sum(sum, term);
    if (sum == endless) break;
  }
  return sum;
}

std::optional<Count> Count::divided_by(const Count& divisor) const {
  if (divisor == 0) return std::nullopt;
  const auto quotient = [](std::int64_t a, std::int64_t b) {
    return b == -1 ? saturated_product(a, b) : a / b;
  };
  if (!divisor.is_fixed()) {
    const auto& [symbol, factor] = *divisor.factors_.begin();
    const std::int64_t times =
        factors_.contains(symbol) ? quotient(factors_.at(symbol), factor) : 0;
    return divisor * times == *this ? std::optional<Count>(times) : std::nullopt;
  }
  Count result(quotient(constant_, divisor.constant_));
  for (const auto& [symbol, factor] : factors_)
    result = result + Count(symbol) * quotient(factor, divisor.constant_);
  return result * divisor.constant_ == *this ? std::optional(result) : std::nullopt;
}

Count operator+(Count a, const Count& b) {
  a.constant_ = saturated_sum(a.constant_, b.constant_);
  for (const auto& [symbol, factor] : b.factors_) {
    std::int64_t& sum = a.factors_[symbol];
    sum = saturated_sum(sum, factor);
    if (sum == 0) a.factors_.erase(symbol);
  }
  return a;
}

Count operator*(Count a, std::int64_t factor) {
  if (factor == 0) return 0;
  a.constant_ = saturated_product(a.constant_, factor);
  for (auto& [symbol, own] : a.factors_) own = saturated_product(own, factor);
  return a;
}

Shape capacity_of(const Counts& extents) {
  Shape shape;
  for (const Count& extent : extents) shape.push_back(extent.most());
  return shape;
}

bool are_fixed(const Counts& counts) { return std::ranges::all_of(counts, &Count::is_fixed); }

}  // namespace qfuse::expand
