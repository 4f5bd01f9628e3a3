#include <algorithm>
#include <cmath>

#include "core/elements.h"
#include "graph/reference/reference.h"

namespace qfuse::graph::reference {
namespace {

/// Calls `use` with the number of each index, and that of the element of `data` which it names.
void for_each_index(const Tensor& data, const Tensor& indices, std::size_t axis,
                    bool counts_from_end, const auto& use) {
  const std::int64_t extent = data.shape()[axis];
  const std::int64_t inner = count_after(data.shape(), axis);
  const std::int64_t block = inner * indices.shape()[axis];
  for (std::int64_t i = 0; std::int64_t index : integers_of(indices)) {
    if (index < 0 && counts_from_end) index += extent;
    if (index >= 0 && index < extent) use(i, (i / block * extent + index) * inner + i % inner);
    ++i;
  }
}

template <class Number, class Wrapping>
std::vector<Number> scattered(const Scatter& op, const Tensor& data, const Tensor& indices,
                              std::vector<Number> result, const std::vector<Number>& updates) {
  for_each_index(data, indices, op.axis, false, [&](std::int64_t from, std::int64_t to) {
    const Number a = result[to];
    const Number b = updates[from];
    switch (op.reduction) {
      case Scatter::Reduction::none: result[to] = b; break;
      case Scatter::Reduction::add: result[to] = Number(Wrapping(a) + Wrapping(b)); break;
      case Scatter::Reduction::mul: result[to] = Number(Wrapping(a) * Wrapping(b)); break;
      case Scatter::Reduction::max: result[to] = a > b || std::isnan(a) ? a : b; break;
      case Scatter::Reduction::min: result[to] = a < b || std::isnan(a) ? a : b; break;
    }
  });
  return result;
}

}  // namespace

Tensor gather_elements(const Tensor& data, const Tensor& indices, std::size_t axis) {
  const std::int64_t bytes = size_of(data.type());
  Tensor result(data.type(), indices.shape());
  for_each_index(data, indices, axis, true, [&](std::int64_t to, std::int64_t from) {
    std::copy_n(&data.bytes()[from * bytes], bytes, &result.bytes()[to * bytes]);
  });
  return result;
}

Tensor scatter(const Scatter& op, const Tensor& data, const Tensor& indices,
               const Tensor& updates) {
  if (is_float(data.type()) || is_float8(data.type()))
    return from_doubles(
        data.type(), data.shape(),
        scattered<double, double>(op, data, indices, doubles_of(data), doubles_of(updates)));
  return from_integers(data.type(), data.shape(),
                       scattered<std::int64_t, std::uint64_t>(op, data, indices, integers_of(data),
                                                              integers_of(updates)));
}

}  // namespace qfuse::graph::reference
