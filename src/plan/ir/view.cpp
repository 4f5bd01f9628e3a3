#include "plan/ir/view.h"

#include "core/math.h"

namespace qfuse::plan {
namespace {

Spatial dense_strides(const Spatial& size, std::int64_t innermost) {
  return {size[1] * size[2] * innermost, size[2] * innermost, innermost};
}

}  // namespace

View View::channels_last(BufferId buffer, DType type, const Axes& extent, std::int64_t pitch) {
  return {buffer,
          type,
          extent,
          {volume(extent.spatial) * pitch, 1, dense_strides(extent.spatial, pitch)}};
}

View View::channels_first(BufferId buffer, DType type, const Axes& extent) {
  const std::int64_t pixels = volume(extent.spatial);
  return {
      buffer, type, extent, {extent.channels * pixels, pixels, dense_strides(extent.spatial, 1)}};
}

View View::in_phase(const Spatial& first, const Spatial& step) const {
  View part = *this;
  part.phase = {extent.spatial, first, step};
  part.offset = index(0, 0, first);
  for (std::size_t axis = 0; axis < step.size(); ++axis) {
    part.extent.spatial[axis] = ceil_div(extent.spatial[axis] - first[axis], step[axis]);
    if (part.extent.spatial[axis] > 1) part.stride.spatial[axis] *= step[axis];
  }
  return part;
}

bool View::has_pixel_pitch() const {
  const std::int64_t pitch = pixel_pitch();
  if (pitch < extent.channels || pitch * volume(extent.spatial) != stride.batch) return false;
  if (extent.channels > 1 && stride.channels != 1) return false;
  const Spatial dense = dense_strides(extent.spatial, pitch);
  for (std::size_t axis = 0; axis < dense.size(); ++axis)
    if (extent.spatial[axis] > 1 && stride.spatial[axis] != dense[axis]) return false;
  return true;
}

}  // namespace qfuse::plan
