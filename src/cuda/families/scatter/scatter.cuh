// plan::Scatter with a reduction. A thread owns kSegment elements of one line. It copies them, and
// then goes through all of the line's updates in order, so repeated indices need no atomics and
// give one result.
#include "families/scatter/updates.cuh"

extern "C" __global__ __launch_bounds__(kThreads) void scatter(
    const __grid_constant__ Arguments arguments) {
  constexpr Extents kShares = with(extents_of(kInput), kAxis, kSegments);
  const Element line =
      element_of<kShares, has_channels_inside(kResult)>(u64(blockIdx.x) * kThreads + threadIdx.x);
  const int first = line.along[kAxis] * kSegment, end = min(first + kSegment, int(kLength));
  await_previous_kernel();
  if (line.along[0] >= arguments.samples) return;

  for (int i = first; i < end; ++i) copy_input<1>(arguments, with(line, kAxis, i));
  for (int i = 0; i < kUpdateCount; ++i) {
    const i64 index = load_integer<kIndices>(arguments.operand(0), with(line, kAxis, i));
    if (index >= first && index < end) apply_update<1>(arguments, with(line, kAxis, index), i);
  }
}
