#include "plan/ir/transfer.h"

#include <cstring>

#include "core/error.h"
#include "plan/ir/walk.h"

namespace qfuse::plan {
namespace {

Shape shape_of(const View& view) {
  const auto& [depth, height, width] = view.extent.spatial;
  return {view.extent.batch, view.extent.channels, depth, height, width};
}

void ensure_inside(const View& view, std::size_t buffer_bytes) {
  const auto& [depth, height, width] = view.extent.spatial;
  const std::int64_t last = view.index(view.extent.batch - 1, view.extent.channels - 1,
                                       {depth - 1, height - 1, width - 1});
  ensure(static_cast<std::size_t>((last + 1) * size_of(view.type)) <= buffer_bytes,
         "a view reaches beyond its buffer");
}

}  // namespace

Tensor gather(const View& view, std::span<const std::byte> buffer) {
  ensure_inside(view, buffer.size());
  Tensor elements(view.type, shape_of(view));
  const std::int64_t width = size_of(view.type);
  std::byte* next = elements.bytes().data();
  for_each_element(view, [&](std::int64_t index) {
    std::memcpy(next, buffer.data() + index * width, width);
    next += width;
  });
  return elements;
}

void scatter(const Tensor& elements, const View& view, std::span<std::byte> buffer) {
  ensure_inside(view, buffer.size());
  ensure(elements.type() == view.type && elements.size() == element_count(shape_of(view)),
         "scatter needs one element of the view's type for each of the view's");
  const std::int64_t width = size_of(view.type);
  const std::byte* next = elements.bytes().data();
  for_each_element(view, [&](std::int64_t index) {
    std::memcpy(buffer.data() + index * width, next, width);
    next += width;
  });
}

Tensor shown_by(const View& view, const Tensor& elements) {
  if (!view.phase) return elements;
  auto [size, first, step] = *view.phase;
  for (std::size_t axis = 0; axis < size.size(); ++axis)
    if (view.stride.spatial[axis] == 0) {
      size[axis] = 1;
      first[axis] = 0;
    }
  const View whole =
      View::channels_first(0, elements.type(), {1, elements.size() / volume(size), size});
  return gather(whole.in_phase(first, step), elements.bytes());
}

}  // namespace qfuse::plan
