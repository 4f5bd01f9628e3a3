#include "graph/ops/shapes.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "core/elements.h"
#include "core/error.h"
#include "graph/ops/rules.h"

namespace qfuse::graph {

using namespace reference;

DType Flatten::infer_type(const Operands& in) { return in[0].type; }

Shape Flatten::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  const auto split = axis == std::ssize(x) ? x.end() : position(x, axis);
  return {element_count({x.begin(), split}), element_count({split, x.end()})};
}

Tensor Flatten::evaluate(const Call& call) { return call.tensor(0).reshaped(call.shape); }

DType Reshape::infer_type(const Operands& in) { return with_indices(in); }

Shape Reshape::infer_shape(const Operands& in) const {
  const Shape& x = in[0].shape;
  const std::vector<std::int64_t> asked = known_integers(in[1]);
  Shape result = asked;
  for (std::size_t i = 0; i < std::min(result.size(), x.size()); ++i)
    if (result[i] == 0 && !allow_zero) result[i] = x[i];
  const std::int64_t count = element_count(x);
  if (const auto rest = std::ranges::find(result, -1); rest != result.end()) {
    *rest = 1;
    if (std::ranges::min(result) > 0) *rest = count / element_count(result);
  }
  const bool negative = std::ranges::any_of(result, [](std::int64_t n) { return n < 0; });
  if (negative || element_count(result) != count)
    fail("{} has {} elements, which do not fit the shape {}", shown(in[0]), count,
         list_text(asked));
  return result;
}

Tensor Reshape::evaluate(const Call& call) { return call.tensor(0).reshaped(call.shape); }

DType Squeeze::infer_type(const Operands& in) { return with_indices(in); }

Shape Squeeze::infer_shape(const Operands& in) {
  const Shape& x = in[0].shape;
  const std::vector<std::int64_t> axes = in.size() > 1 ? known_integers(in[1]) : Shape{};
  const std::vector<bool> marked = marked_axes(axes, x.size());
  Shape result;
  for (std::size_t i = 0; i < x.size(); ++i) {
    if (marked[i] && x[i] != 1)
      fail("axis {} of {} has length {}; expected 1", i, shown(in[0]), x[i]);
    const bool dropped = axes.empty() ? x[i] == 1 : marked[i];
    if (!dropped) result.push_back(x[i]);
  }
  return result;
}

Tensor Squeeze::evaluate(const Call& call) { return call.tensor(0).reshaped(call.shape); }

DType Unsqueeze::infer_type(const Operands& in) { return with_indices(in); }

Shape Unsqueeze::infer_shape(const Operands& in) {
  const Shape& x = in[0].shape;
  const std::vector<std::int64_t> axes = known_integers(in[1]);
  Shape result;
  auto extent = x.begin();
  for (const bool inserted : marked_axes(axes, x.size() + axes.size()))
    result.push_back(inserted ? 1 : *extent++);
  return result;
}

Tensor Unsqueeze::evaluate(const Call& call) { return call.tensor(0).reshaped(call.shape); }

DType Identity::infer_type(const Operands& in) { return in[0].type; }

Shape Identity::infer_shape(const Operands& in) { return in[0].shape; }

Tensor Identity::evaluate(const Call& call) { return call.tensor(0); }

DType ShapeOf::infer_type(const Operands& /*in*/) { return DType::i64; }

Shape ShapeOf::infer_shape(const Operands& in) const {
  return {std::ssize(selected_extents(*this, in[0].shape))};
}

Tensor ShapeOf::evaluate(const Call& call) const {
  return from_integers(call.type, call.shape, selected_extents(*this, call.in[0].shape));
}

DType Range::infer_type(const Operands& in) { return common_type(in, kWideNumbers); }

Shape Range::infer_shape(const Operands& in) {
  // A long double holds every int64.
  const auto number = [&](std::size_t i) -> long double {
    expect_one_element(in[i]);
    const Tensor& value = known_elements(in[i]);
    if (in[i].type == DType::i64) return value.values<std::int64_t>().front();
    return read_element(value.bytes().data(), in[i].type, 0);
  };
  const double count =
      std::ceil(static_cast<double>(number(1) - number(0)) / static_cast<double>(number(2)));
  if (!std::isfinite(count) || count > INT32_MAX)
    fail("it counts from {} to {} in steps of {}, which is too far", number(0), number(1),
         number(2));
  return {std::llround(std::max(count, 0.0))};
}

Tensor Range::evaluate(const Call& call) {
  if (call.type == DType::i64) {
    std::vector<std::int64_t> integers(call.shape[0], integers_of(call.tensor(2)).front());
    integers.front() = integers_of(call.tensor(0)).front();
    std::inclusive_scan(integers.begin(), integers.end(), integers.begin(),
                        std::plus<std::uint64_t>{});
    return from_integers(call.type, call.shape, integers);
  }
  std::vector<double> values(call.shape[0]);
  const double start = call.number(0);
  const double step = call.number(2);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] = start + static_cast<double>(i) * step;
  return from_doubles(call.type, call.shape, values);
}

}  // namespace qfuse::graph
