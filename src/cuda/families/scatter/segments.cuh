// The share of a block that owns kSegment places along the axis, in kColumns lines side by side.
#pragma once

#include "device/common/elements.cuh"

INLINE Element corner_of_block() {
  constexpr Element kExtents = extents_of(kInput);
  constexpr Element kSegments = with(kExtents, kAxis, ceil_div(kExtents.along[kAxis], kSegment));
  constexpr Element kBlocks =
      with(kSegments, kWidthAxis, ceil_div(kSegments.along[kWidthAxis], kColumns));
  Element corner = element_of<kBlocks, false>(blockIdx.x);
  corner.along[kAxis] *= kSegment;
  corner.along[kWidthAxis] *= kColumns;
  return corner;
}

INLINE bool has_column(const Element& corner, int column) {
  return kInput.size.w % kColumns == 0 || corner.along[kWidthAxis] + column < kInput.size.w;
}
