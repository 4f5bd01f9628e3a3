// plan::GridSample. A thread finds the taps of one pixel, and reads kEach channels through them.
#include "families/grid_sample/taps.cuh"

constexpr View kGrid = kOperands[0], kResult = kOutputs[0];
constexpr int kRank = kGrid.size.w;

constexpr int kChannels = kResult.channels, kGroups = ceil_div(kChannels, kEach);

/// The first of this thread's results. Blocks go down strips of kStrip columns, so that the rows
/// that neighbouring pixels share stay in the L1 cache.
INLINE Element first_of_thread() {
  constexpr Extents kPlaces =
      with(with(extents_of(kResult), kChannelAxis, kGroups), kWidthAxis, kStrip);
  const Element at =
      element_of<kPlaces, has_channels_inside(kInput)>(u64(blockIdx.x) * kThreads + threadIdx.x);
  const unsigned strip = at.along[0];
  return beside(with(at, 0, divided(strip, kStrips)), remainder_of(strip, kStrips) * kStrip);
}

extern "C" __global__ __launch_bounds__(kThreads) void grid_sample(
    const __grid_constant__ Arguments arguments) {
  const Element at = first_of_thread();
  const int row = pixel_at({0, at.along[2], at.along[3], at.along[4]}, kResult.size);
  await_previous_kernel();
  if (at.along[0] >= arguments.samples || at.along[kWidthAxis] >= kResult.size.w) return;

  Taps axes[kRank];
  for_each_index<kRank>([&]<int kIndex>() {
    constexpr Size kExtent = extents_of(kInput).along[kWidthAxis - kIndex];
    axes[kIndex] =
        taps_at<kExtent>(load_float<kGrid>(arguments.operand(0), {at.along[0], 0, 0, row, kIndex}));
  });
  // Neighbouring threads have neighbouring channels.
  const auto channel = [&](int i) { return at.along[kChannelAxis] + i * kGroups; };
  const auto exists = [&](int i) { return kChannels % kEach == 0 || channel(i) < kChannels; };
  // A store between the loads would keep them from overlapping.
  float samples[kEach];
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    if (exists(i))
      samples[i] =
          interpolate<kInput, kRank>(arguments.input, axes, {at.along[0], channel(i), 0, 0, 0});
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    if (exists(i)) finish_element<1>(arguments, with(at, kChannelAxis, channel(i)), samples[i]);
}
