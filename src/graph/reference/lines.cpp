#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "core/elements.h"
#include "core/interrupt.h"
#include "graph/reference/reference.h"

// The operators that make a line of the result from each line of the input along one axis.

namespace qfuse::graph::reference {
namespace {

/// `shape` becomes that of the result.
template <class Number>
std::vector<Number> map_numbers_by_line(const std::vector<Number>& in, Shape& shape,
                                        std::size_t axis, std::int64_t length, const auto& map) {
  const std::int64_t extent = std::exchange(shape[axis], length);
  const std::int64_t inner = count_after(shape, axis);
  std::vector<Number> out(element_count(shape));
  for (std::int64_t n = 0; n < std::ssize(in) / extent; ++n) {
    poll_interrupt();
    std::vector<Number> line(extent);
    for (std::int64_t i = 0; i < extent; ++i)
      line[i] = in[(n / inner * extent + i) * inner + n % inner];
    line = map(std::move(line));
    for (std::int64_t i = 0; i < length; ++i)
      out[(n / inner * length + i) * inner + n % inner] = line[i];
  }
  return out;
}

using IntegerLine = std::vector<std::int64_t>;

/// Doubles cannot hold every i64.
Tensor map_integer_lines(const Tensor& x, std::size_t axis, std::int64_t length, DType type,
                         const std::function<IntegerLine(IntegerLine)>& map) {
  Shape shape = x.shape();
  const IntegerLine out = map_numbers_by_line(integers_of(x), shape, axis, length, map);
  return from_integers(type, shape, out);
}

/// For a `map` that takes lines of either kind.
Tensor map_exact_lines(const Tensor& x, std::size_t axis, std::int64_t length, DType type,
                       const auto& map) {
  return x.type() == DType::i64 ? map_integer_lines(x, axis, length, type, map)
                                : map_lines(x, axis, length, type, map);
}

double sum_of(const Line& line, const std::function<double(double)>& term = std::identity()) {
  double sum = 0;
  for (const double x : line) sum += term(x);
  return sum;
}

double mean_of(const Line& line) { return sum_of(line) / static_cast<double>(line.size()); }

/// Skips NaNs.
double extreme_of(const Line& line, bool largest) {
  double best = largest ? -HUGE_VAL : HUGE_VAL;
  for (const double value : line) best = largest ? std::fmax(best, value) : std::fmin(best, value);
  return best;
}

std::int64_t extreme_of(const IntegerLine& line, bool largest) {
  return largest ? std::ranges::max(line) : std::ranges::min(line);
}

double log_sum_exp(const Line& line) {
  const double most = std::ranges::max(line);
  if (std::isinf(most)) return most;
  return most + std::log(sum_of(line, [&](double x) { return std::exp(x - most); }));
}

double reduced(Reduce::Kind kind, const Line& line) {
  const auto square = [](double x) { return x * x; };
  switch (kind) {
    case Reduce::Kind::sum: return sum_of(line);
    case Reduce::Kind::mean: return mean_of(line);
    case Reduce::Kind::max: return extreme_of(line, true);
    case Reduce::Kind::min: return extreme_of(line, false);
    case Reduce::Kind::product:
      return std::accumulate(line.begin(), line.end(), 1.0, std::multiplies());
    case Reduce::Kind::l1: return sum_of(line, [](double x) { return std::abs(x); });
    case Reduce::Kind::l2: return std::sqrt(sum_of(line, square));
    case Reduce::Kind::log_sum: return std::log(sum_of(line));
    case Reduce::Kind::log_sum_exp: return log_sum_exp(line);
    case Reduce::Kind::sum_square: break;
  }
  return sum_of(line, square);
}

/// Sums and products wrap around. Means, roots and logarithms truncate.
std::int64_t reduced(Reduce::Kind kind, const IntegerLine& line) {
  using enum Reduce::Kind;
  if (kind == max || kind == min) return extreme_of(line, kind == max);
  if (kind == log_sum_exp) {
    const std::int64_t most = extreme_of(line, true);
    long double total = 0;
    for (const std::int64_t x : line) total += std::exp(static_cast<long double>(x) - most);
    return std::llround(std::min<long double>(std::trunc(most + std::log(total)), INT64_MAX));
  }
  std::uint64_t total = kind == product ? 1 : 0;
  for (const std::int64_t x : line) {
    const auto bits = static_cast<std::uint64_t>(x);
    if (kind == product)
      total *= bits;
    else
      total += kind == l2 || kind == sum_square ? bits * bits : kind == l1 && x < 0 ? -bits : bits;
  }
  const auto result = static_cast<std::int64_t>(total);
  if (kind == l2) return static_cast<std::int64_t>(std::sqrt(static_cast<long double>(total)));
  if (kind == log_sum) return result > 0 ? static_cast<std::int64_t>(std::log(result)) : INT64_MIN;
  return kind == mean ? result / std::ssize(line) : result;
}

/// What an empty line reduces to. from_doubles() saturates the infinities for i64.
double reduced_from_nothing(Reduce::Kind kind, DType type) {
  if (kind == Reduce::Kind::log_sum_exp) return -HUGE_VAL;
  if (kind != Reduce::Kind::max && kind != Reduce::Kind::min) return reduced(kind, Line{});
  const bool is_max = kind == Reduce::Kind::max;
  if (type == DType::boolean) return is_max ? 0 : 1;
  if (is_integer_code(type)) return is_max ? code_range(type).lowest : code_range(type).highest;
  if (type == DType::i32) return is_max ? INT32_MIN : INT32_MAX;
  return is_max ? -HUGE_VAL : HUGE_VAL;
}

/// Its indices, best first. A NaN counts as the largest number.
std::vector<std::size_t> ranking(const auto& line, bool largest) {
  std::vector<std::size_t> order(line.size());
  std::iota(order.begin(), order.end(), 0);
  const auto less = [](auto a, auto b) { return !std::isnan(a) && (a < b || std::isnan(b)); };
  std::ranges::stable_sort(order, [&](std::size_t a, std::size_t b) {
    return largest ? less(line[b], line[a]) : less(line[a], line[b]);
  });
  return order;
}

}  // namespace

Tensor map_lines(const Tensor& x, std::size_t axis, std::int64_t length, DType type,
                 const std::function<Line(Line)>& map) {
  Shape shape = x.shape();
  const Line out = map_numbers_by_line(doubles_of(x), shape, axis, length, map);
  return from_doubles(type, shape, out);
}

Tensor reduce(Reduce::Kind kind, const Tensor& x, const std::vector<bool>& axes,
              const Shape& shape) {
  if (x.size() == 0)
    return broadcast(from_doubles(x.type(), {}, {reduced_from_nothing(kind, x.type())}), shape);
  std::vector<std::size_t> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_partition(order.begin(), order.end(), [&](std::size_t axis) { return !axes[axis]; });
  const std::int64_t rows = element_count(shape);
  const Tensor lines = transpose(x, order).reshaped({rows, x.size() / rows});
  const auto map = [&]<class Numbers>(const Numbers& line) { return Numbers{reduced(kind, line)}; };
  const bool is_long = x.type() == DType::i32 || x.type() == DType::i64;
  return (is_long ? map_integer_lines(lines, 1, 1, x.type(), map)
                  : map_lines(lines, 1, 1, x.type(), map))
      .reshaped(shape);
}

Tensor softmax(const Softmax& op, const Tensor& x) {
  const std::size_t axis = resolve_axis(op.axis, x.shape().size());
  return map_lines(x, axis, x.shape()[axis], x.type(), [&](Line line) {
    const double most = std::ranges::max(line);
    for (double& value : line) value -= most;
    const double total = log_sum_exp(line);
    for (double& value : line)
      value = op.kind == Softmax::Kind::log ? value - total : std::exp(value - total);
    return line;
  });
}

Tensor find_extreme(const ArgExtreme& op, const Tensor& x) {
  const auto locate = [&]<class Number>(std::vector<Number> line) {
    if (op.last_of_equals) std::ranges::reverse(line);
    const auto found = std::ranges::find(line, extreme_of(line, op.kind == ArgExtreme::Kind::max));
    if (found == line.end()) return std::vector<Number>{0};
    const std::size_t best = found - line.begin();
    return std::vector{static_cast<Number>(op.last_of_equals ? line.size() - 1 - best : best)};
  };
  return map_exact_lines(x, resolve_axis(op.axis, x.shape().size()), 1, DType::i64, locate);
}

Tensor top(const TopK& op, const Tensor& x, std::int64_t count) {
  const auto sort = [&]<class Number>(const std::vector<Number>& line) {
    std::vector<Number> sorted;
    for (const std::size_t i : ranking(line, op.largest))
      sorted.push_back(op.gives_indices ? static_cast<Number>(i) : line[i]);
    return sorted;
  };
  return map_exact_lines(x, resolve_axis(op.axis, x.shape().size()), count,
                         op.gives_indices ? DType::i64 : x.type(), sort);
}

Tensor accumulate(const CumSum& op, const Tensor& x) {
  const auto add_up = [&]<class Number>(std::vector<Number> line) {
    if (op.reverse) std::ranges::reverse(line);
    // Only unsigned integers wrap around.
    std::conditional_t<std::is_integral_v<Number>, std::uint64_t, double> sum = 0;
    for (Number& value : line) {
      const auto before = std::exchange(sum, sum + value);
      value = static_cast<Number>(op.exclusive ? before : sum);
    }
    if (op.reverse) std::ranges::reverse(line);
    return line;
  };
  return map_exact_lines(x, op.axis, x.shape()[op.axis], x.type(), add_up);
}

Tensor standardize(const Tensor& x, std::int64_t run, float epsilon) {
  const auto standardized = [&](Line line) {
    const double mean = mean_of(line);
    const double squares = sum_of(line, [&](double value) { return std::pow(value - mean, 2); });
    const double deviation = std::sqrt(squares / static_cast<double>(run) + epsilon);
    for (double& value : line) value = (value - mean) / deviation;
    return line;
  };
  return map_lines(x.reshaped({x.size() / run, run}), 1, run, DType::f64, standardized)
      .reshaped(x.shape());
}

}  // namespace qfuse::graph::reference
