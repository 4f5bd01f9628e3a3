#include "plan/lowering/frame.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <vector>

namespace qfuse::plan {
namespace {

std::int64_t product(const Shape& shape, std::size_t begin, std::size_t end) {
  return std::accumulate(shape.data() + begin, shape.data() + end, std::int64_t{1},
                         std::multiplies{});
}

/// Neighbouring axes that are all broadcast, or all not.
struct Run {
  std::int64_t extent;
  std::int64_t stride;
};

/// Innermost first.
std::vector<Run> find_runs(const Shape& operand, const Shape& result) {
  std::vector<Run> runs;
  std::int64_t dense_stride = 1;
  for (std::size_t axis = result.size(); axis-- > 0;) {
    if (result[axis] == 1) continue;
    const bool broadcast = operand[axis] == 1;
    if (!runs.empty() && (runs.back().stride == 0) == broadcast)
      runs.back().extent *= result[axis];
    else
      runs.push_back({result[axis], broadcast ? 0 : dense_stride});
    dense_stride *= operand[axis];
  }
  return runs;
}

}  // namespace

Axes frame_of(const Shape& shape) {
  Axes frame;
  const std::size_t rank = shape.size();
  if (rank > 0) frame.batch = shape[0];
  if (rank > 1) frame.channels = shape[1];
  if (rank > 2) frame.spatial[2] = shape[rank - 1];
  if (rank > 3) frame.spatial[1] = shape[rank - 2];
  if (rank > 4) frame.spatial[0] = product(shape, 2, rank - 2);
  return frame;
}

Axes frame_along(const Shape& shape, std::size_t axis) {
  if (axis == 1) return frame_of(shape);
  return {product(shape, 0, axis), shape[axis], {1, 1, product(shape, axis + 1, shape.size())}};
}

std::optional<Axes> broadcast_strides(const Shape& operand, const Shape& result,
                                      const Axes& frame) {
  std::vector<Run> runs = find_runs(with_rank(operand, result.size()), result);
  auto run = runs.begin();
  const auto take = [&](std::int64_t extent, std::int64_t& stride) {
    stride = 0;
    if (extent == 1) return true;
    if (run->extent % extent != 0) return false;
    stride = run->stride;
    *run = {run->extent / extent, run->stride * extent};
    if (run->extent == 1) ++run;
    return true;
  };

  Axes strides;
  for (std::size_t axis = frame.spatial.size(); axis-- > 0;)
    if (!take(frame.spatial[axis], strides.spatial[axis])) return std::nullopt;
  if (!take(frame.channels, strides.channels) || !take(frame.batch, strides.batch))
    return std::nullopt;
  return strides;
}

Shape with_rank(Shape shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

}  // namespace qfuse::plan
