// The share of a block that owns kSegment places along the axis, in kColumns lines side by side.
#pragma once

#include "device/common/elements.cuh"

INLINE Element corner_of_block() {
  constexpr Extents kBlocks = with(with(extents_of(kInput), kWidthAxis, kStrips), kAxis, kSegments);
  Element corner = element_of<kBlocks, false>(blockIdx.x);
  corner.along[kAxis] *= kSegment;
  corner.along[kWidthAxis] *= kColumns;
  return corner;
}

INLINE bool has_column(const Element& corner, int column) {
  return is_always_multiple(kInput.size.w, kColumns) ||
         corner.along[kWidthAxis] + column < kInput.size.w;
}
