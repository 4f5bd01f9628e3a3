// The sums of codes that a global average starts from: see plan::PartialSums.
//
// What a block makes of one sample is a part. The host leaves no fewer parts than that needs.
#pragma once

#include "device/sweep/sweep.cuh"

/// They are the layer's last output.
template <class Shape, Type kCodeType>
struct CodeSums {
  static constexpr View kSums = kOutputs[kOutputCount - 1];
  static constexpr int kSlice = Shape::kSlice;
  static constexpr int kPlanes = Shape::kThroughSamples ? Shape::kDepth : 1;
  static constexpr int kBytes = kPlanes * kSlice * sizeof(int);

  const PlaneSweep<Shape>& sweep;
  int* const totals;  ///< In shared memory, by plane and filter.
  int own[4] = {};

  /// The sweep's first barrier follows.
  INLINE void clear() {
    for (int i = threadIdx.x; i < kPlanes * kSlice; i += Shape::kThreads) totals[i] = 0;
  }

  INLINE void add(unsigned codes) {
#pragma unroll
    for (int i = 0; i < 4; ++i) own[i] = dot_product<kCodeType>(codes, 1 << 8 * i, own[i]);
  }

  INLINE void close_plane(int plane) {
    if (!sweep.works) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      atomicAdd(&totals[(Shape::kThroughSamples ? plane * kSlice : 0) + sweep.lane_filter + i],
                own[i]);
      own[i] = 0;
    }
  }

  /// Each block also zeroes its share of the parts that no block has.
  INLINE void store() const {
    constexpr int kBlockDepth = Shape::kThroughSamples ? 1 : Shape::kDepth;
    const Spatial tiles{ceil_div(Shape::kWindow.output.d, kBlockDepth),
                        ceil_div(Shape::kWindow.output.h, Shape::kTileHeight),
                        ceil_div(Shape::kWindow.output.w, Shape::kTileWidth)};
    auto* sums = static_cast<float*>(sweep.arguments.output(kOutputCount - 1));
    __syncthreads();
    for (int i = threadIdx.x; i < min(kPlanes, sweep.block.planes) * kSlice; i += Shape::kThreads) {
      const int filter = sweep.block.first_filter + i % kSlice;
      if (filter >= Shape::kFilters) continue;
      const Position corner = sweep.block.output_corner(i / kSlice);
      const int mine = pixel_at(
          {0, corner.d / kBlockDepth, corner.h / Shape::kTileHeight, corner.w / Shape::kTileWidth},
          tiles);
      for (int part = mine; part < kSums.size.w; part += volume(tiles))
        sums[offset_of<kSums>(Position{corner.sample, 0, 0, part}) + filter] =
            part == mine ? totals[i] : 0;
    }
  }
};
