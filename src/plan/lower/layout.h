#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/permutation.h"
#include "plan/ir/view.h"
#include "plan/lower/frame.h"

namespace qfuse::plan {

/// Where the elements of a value of any rank lie in a buffer.
struct Layout {
  BufferId buffer = 0;
  DType type = DType::f32;
  Shape shape;
  Strides strides;
  std::int64_t offset = 0;
  /// The batch stride of a view of one sample: a plan made for one may run several.
  std::int64_t per_sample = 0;

  static Layout dense(BufferId buffer, DType type, const Shape& shape);

  /// Of rank 5.
  static Layout of(const View& view);

  Layout sliced(std::size_t axis, std::int64_t start, std::int64_t length,
                std::int64_t step = 1) const;
  Layout permuted(const graph::Permutation& axes) const;

  // The same elements in the same order. Nothing if a new axis spans some that are unevenly spaced.
  std::optional<Layout> reshaped(const Shape& to) const;
  std::optional<View> under(const Axes& frame) const;

  /// How far element number `element`, in ONNX's order, lies from the first.
  std::int64_t distance(std::int64_t element) const;
};

}  // namespace qfuse::plan
