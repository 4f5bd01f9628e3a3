#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <vector>

namespace qfuse::quantizer {

constexpr double square(double x) { return x * x; }

/// 0 for none.
inline double mean_of(std::span<const double> numbers) {
  if (numbers.empty()) return 0;
  return std::accumulate(numbers.begin(), numbers.end(), 0.0) / static_cast<double>(numbers.size());
}

/// There must be at least one, and no NaN.
template <class Number>
Number median_of(std::vector<Number> numbers) {
  std::ranges::sort(numbers);
  return numbers[(numbers.size() - 1) / 2] / 2 + numbers[numbers.size() / 2] / 2;
}

}  // namespace qfuse::quantizer
