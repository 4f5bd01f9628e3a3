#include "plan/lower/frame.h"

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
  runs.reserve(shape.size());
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
  Strides strides(shape.size());
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    strides[axis] = product(shape, axis + 1, shape.size());
  return strides;
}

Axes frame_around(const Shape& shape, std::size_t axis) {
  const std::size_t first = std::min<std::size_t>(axis, 1);
  return {product(shape, 0, first),
          1,
          {product(shape, first, axis), shape[axis], product(shape, axis + 1, shape.size())}};
}

bool axes_nest(const Shape& a, const Shape& b) {
  for (const std::int64_t one : dense_strides(a))
    for (const std::int64_t other : dense_strides(b))
      if (std::max(one, other) % std::min(one, other) != 0) return false;
  return true;
}

std::optional<Strides> regrouped(const Shape& shape, const Strides& strides, const Shape& to) {
  std::vector<Run> runs = find_runs(shape, strides);
  auto run = runs.begin();
  Strides result(to.size());
  for (std::size_t axis = to.size(); axis-- > 0;) {
    if (to[axis] == 1) continue;
    if (run->extent % to[axis] != 0) return std::nullopt;
    result[axis] = run->stride;
    *run = {run->extent / to[axis], run->stride * to[axis]};
    if (run->extent == 1) ++run;
  }
  return result;
}

std::optional<Axes> strides_under(const Shape& shape, const Strides& strides, const Axes& frame) {
  const std::optional<Strides> found = regrouped(shape, strides, listed(frame));
  if (!found) return std::nullopt;
  return Axes{(*found)[0], (*found)[1], {(*found)[2], (*found)[3], (*found)[4]}};
}

std::optional<Axes> broadcast_strides(const Shape& operand, const Shape& result,
                                      const Axes& frame) {
  const Shape shape = with_rank(operand, result.size());
  Strides strides = dense_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] == 1) strides[axis] = 0;
  return strides_under(result, strides, frame);
}

}  // namespace qfuse::plan
