#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "core/shapes.h"
#include "plan/ir/view.h"

// A frame is the extent under which a layer sees a value: the same elements in the same order,
// whatever the value's rank.

namespace qfuse::plan {

constexpr std::size_t kViewRank = 5;

/// The five numbers, from the batch's to the width's.
inline std::vector<std::int64_t> listed(const Axes& axes) {
  return {axes.batch, axes.channels, axes.spatial[0], axes.spatial[1], axes.spatial[2]};
}

/// Axis 0 is the batch and axis 1 the channels. Beyond rank 5, the depth takes in the extra axes.
Axes frame_of(const Shape& shape);

/// A frame whose channels are `axis`.
Axes frame_along(const Shape& shape, std::size_t axis);

struct FramedAxis {
  Axes frame;
  Axis axis;
};

/// A frame in which `axis` is an axis of its own, and not the batch.
FramedAxis frame_with_axis(const Shape& shape, std::size_t axis);

/// A frame with one channel, whose height is `axis`.
Axes frame_around(const Shape& shape, std::size_t axis);

/// Whether two shapes of the same elements differ only in that they merge or split whole axes, so
/// that an index along an axis of one means the same whatever the other indices are.
bool axes_nest(const Shape& a, const Shape& b);

/// Whether two frames of one value agree on every element's sample and channel.
inline bool same_channels(const Axes& a, const Axes& b) {
  return a.batch == b.batch && a.channels == b.channels;
}

/// In elements, for each axis of a value.
using Strides = std::vector<std::int64_t>;

Strides dense_strides(const Shape& shape);

/// The same strides under another shape of the same elements, with 0 where its extent is 1. There
/// are none if one of its axes spans elements that are not evenly spaced.
std::optional<Strides> regrouped(const Shape& shape, const Strides& strides, const Shape& to);

/// The same, under a frame.
std::optional<Axes> strides_under(const Shape& shape, const Strides& strides, const Axes& frame);

/// The strides that show a dense `operand`, broadcast to `result`, under a frame of `result`.
/// There are none if one axis of the frame is only partly broadcast.
std::optional<Axes> broadcast_strides(const Shape& operand, const Shape& result, const Axes& frame);

}  // namespace qfuse::plan
