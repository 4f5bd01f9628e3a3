// The sums of codes that a global average starts from: see plan::Convolution::gathers_sums.
//
// What a block makes of one sample is a part. The host leaves no fewer parts than that needs.
#pragma once

#include "device/sweep/sweep.cuh"

constexpr View kSums = kOutputs[kOutputCount - 1];  // Its type is that of the codes.

struct CodeSums {
  static constexpr int kPlanes = kThroughSamples ? kDepth : 1;
  static constexpr int kBytes = kPlanes * kSlice * sizeof(int);

  const PlaneSweep& sweep;
  int* const totals;  ///< In shared memory, by plane and filter.
  int own[4] = {};

  /// The sweep's first barrier follows.
  INLINE void clear() {
    for (int i = threadIdx.x; i < kPlanes * kSlice; i += kThreads) totals[i] = 0;
  }

  INLINE void add(unsigned codes) {
#pragma unroll
    for (int i = 0; i < 4; ++i) own[i] = dot_product<kSums.type>(codes, 1 << 8 * i, own[i]);
  }

  INLINE void close_plane(int plane) {
    if (!sweep.works) return;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      atomicAdd(&totals[(kThroughSamples ? plane * kSlice : 0) + sweep.lane_filter + i], own[i]);
      own[i] = 0;
    }
  }

  /// Each block also zeroes its share of the parts that no block has.
  INLINE void store() const {
    constexpr int kBlockDepth = kThroughSamples ? 1 : kDepth;
    constexpr Spatial kTiles{ceil_div(kWindow.output.d, kBlockDepth),
                             ceil_div(kWindow.output.h, kTileHeight),
                             ceil_div(kWindow.output.w, kTileWidth)};
    auto* sums = static_cast<float*>(sweep.arguments.output(kOutputCount - 1));
    __syncthreads();
    for (int i = threadIdx.x; i < min(kPlanes, sweep.block.planes) * kSlice; i += kThreads) {
      const int filter = sweep.block.first_filter + i % kSlice;
      if (filter >= kDepthwiseFilters) continue;
      const Position corner = sweep.block.output_corner(i / kSlice);
      const int mine = pixel_at(
          {0, corner.d / kBlockDepth, corner.h / kTileHeight, corner.w / kTileWidth}, kTiles);
      for (int part = mine; part < kSums.size.w; part += volume(kTiles))
        sums[offset_of<kSums>(Position{corner.sample, 0, 0, part}) + filter] =
            part == mine ? totals[i] : 0;
    }
  }
};
