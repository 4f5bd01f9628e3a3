#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <span>
#include <tuple>

#include "plan/ir/view.h"

namespace qfuse::plan {

inline bool same_elements(const View& a, const View& b) {
  return std::tie(a.buffer, a.type, a.extent, a.stride, a.offset) ==
         std::tie(b.buffer, b.type, b.extent, b.stride, b.offset);
}

/// The index of the first of `views` with the same elements as `view`, or -1.
inline std::int64_t index_among(std::span<const View> views, const View& view) {
  const auto found =
      std::ranges::find_if(views, [&](const View& each) { return same_elements(each, view); });
  return found == views.end() ? -1 : found - views.begin();
}

/// Where a view's elements lie in every stretch of `period` elements of its buffer.
struct Footprint {
  Footprint(const View& view, std::int64_t period) : first(view.offset % period), last(first) {
    const auto walk = [&](std::int64_t extent, std::int64_t stride) {
      if (stride % period != 0) (stride < 0 ? first : last) += (extent - 1) * stride;
    };
    walk(view.extent.batch, view.stride.batch);
    walk(view.extent.channels, view.stride.channels);
    for (std::size_t axis = 0; axis < 3; ++axis)
      walk(view.extent.spatial[axis], view.stride.spatial[axis]);
  }

  std::int64_t first;
  std::int64_t last;
};

/// False only if the views have no element in common, as the parts of a Concat have not.
inline bool may_overlap(const View& a, const View& b) {
  if (a.buffer != b.buffer) return false;
  if (a.type != b.type) return true;
  const Spatial& strides = a.stride.spatial;
  const std::array periods{strides[2],     strides[1],
                           strides[0],     a.stride.channels,
                           a.stride.batch, std::numeric_limits<std::int64_t>::max()};
  return std::ranges::none_of(periods, [&](std::int64_t period) {
    if (period <= 1) return false;
    const Footprint one(a, period);
    const Footprint other(b, period);
    const bool wraps =
        std::min(one.first, other.first) < 0 || std::max(one.last, other.last) >= period;
    return !wraps && (one.last < other.first || other.last < one.first);
  });
}

}  // namespace qfuse::plan
