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

/// Neighbouring axes whose elements are evenly spaced.
struct Run {
  std::int64_t extent;
  std::int64_t stride;
};

/// Innermost first.
std::vector<Run> find_runs(const Shape& shape, const Strides& strides) {
  std::vector<Run> runs;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    if (!runs.empty() && runs.back().stride * runs.back().extent == strides[axis])
      runs.back().extent *= shape[axis];
    else
      runs.push_back({shape[axis], strides[axis]});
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

FramedAxis frame_with_axis(const Shape& shape, std::size_t axis) {
  if (axis <= 1 || shape.size() > kAxisCount) return {frame_along(shape, axis), kChannelAxis};
  return {frame_of(shape), axis + kAxisCount - shape.size()};
}

Strides dense_strides(const Shape& shape) {
  Strides strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    strides.push_back(product(shape, axis + 1, shape.size()));
  return strides;
}

Strides strides_of(const View& view, const Shape& shape) {
  const std::size_t rank = shape.size();
  Strides strides{view.stride.batch, view.stride.channels};
  for (std::size_t axis = 2; axis + 2 < rank; ++axis)
    strides.push_back(view.stride.spatial[0] * product(shape, axis + 1, rank - 2));
  if (rank > 3) strides.push_back(view.stride.spatial[1]);
  strides.push_back(view.stride.spatial[2]);
  strides.resize(rank);
  return strides;
}

std::optional<Axes> strides_under(const Shape& shape, const Strides& strides, const Axes& frame) {
  std::vector<Run> runs = find_runs(shape, strides);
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

  Axes result;
  for (std::size_t axis = frame.spatial.size(); axis-- > 0;)
    if (!take(frame.spatial[axis], result.spatial[axis])) return std::nullopt;
  if (!take(frame.channels, result.channels) || !take(frame.batch, result.batch))
    return std::nullopt;
  return result;
}

std::optional<Axes> broadcast_strides(const Shape& operand, const Shape& result,
                                      const Axes& frame) {
  const Shape shape = with_rank(operand, result.size());
  Strides strides = dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] == 1) strides[axis] = 0;
  return strides_under(result, strides, frame);
}

Shape with_rank(Shape shape, std::size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

}  // namespace qfuse::plan
