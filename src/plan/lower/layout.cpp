#include "plan/lower/layout.h"

namespace qfuse::plan {

Layout Layout::dense(BufferId buffer, DType type, const Shape& shape) {
  return {buffer, type, shape, dense_strides(shape), 0, element_count(shape)};
}

Layout Layout::of(const View& view) {
  return {view.buffer,         view.type,   listed(view.extent),
          listed(view.stride), view.offset, view.stride.batch};
}

Layout Layout::sliced(std::size_t axis, std::int64_t start, std::int64_t length,
                      std::int64_t step) const {
  Layout part = *this;
  part.offset += start * strides[axis];
  part.shape[axis] = length;
  part.strides[axis] *= step;
  return part;
}

Layout Layout::permuted(const graph::Permutation& axes) const {
  return {buffer, type,      graph::permuted(shape, axes), graph::permuted(strides, axes),
          offset, per_sample};
}

std::optional<Layout> Layout::reshaped(const Shape& to) const {
  const std::optional<Strides> found = regrouped(shape, strides, to);
  if (!found) return std::nullopt;
  return Layout{buffer, type, to, *found, offset, per_sample};
}

std::optional<View> Layout::under(const Axes& frame) const {
  const std::optional<Axes> stride = strides_under(shape, strides, frame);
  if (!stride) return std::nullopt;
  View view{buffer, type, frame, *stride, offset};
  if (frame.batch == 1) view.stride.batch = per_sample;

  // Kernels recognise the two usual layouts by the strides of all axes, also those of length one.
  const View first = View::channels_first(buffer, type, frame);
  if (view.stride.batch == first.stride.batch &&
      stride == strides_under(shape, dense_strides(shape), frame))
    view.stride = first.stride;
  else if (view.has_pixel_pitch())
    view.stride = View::channels_last(buffer, type, frame, view.pixel_pitch()).stride;
  return view;
}

std::int64_t Layout::distance(std::int64_t element) const {
  std::int64_t total = 0;
  for (std::size_t axis = shape.size(); axis-- > 0; element /= shape[axis])
    total += element % shape[axis] * strides[axis];
  return total;
}

}  // namespace qfuse::plan
