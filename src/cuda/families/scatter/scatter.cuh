// plan::Scatter with a reduction. A thread owns kSegment elements of one line. It copies them, and
// then goes through all of the line's updates in order, so repeated indices need no atomics and
// give one result.
#include "families/scatter/updates.cuh"

extern "C" __global__ __launch_bounds__(kThreads) void scatter(
    const __grid_constant__ Arguments arguments) {
  constexpr Element kSegments = with(extents_of(kInput), kAxis, ceil_div(kLength, kSegment));
  const Element line =
      element_of<kSegments, kResult.channel_stride == 1>(u64(blockIdx.x) * kThreads + threadIdx.x);
  const int first = line.along[kAxis] * kSegment, end = min(first + kSegment, kLength);
  await_previous_kernel();
  if (line.along[0] >= arguments.samples) return;

  for (int i = first; i < end; ++i) copy_input<1>(arguments, with(line, kAxis, i));
  for (int i = 0; i < kUpdateCount; ++i) {
    const i64 index = load_integer<kIndices>(arguments.operand(0), with(line, kAxis, i));
    if (index >= first && index < end) apply_update<1>(arguments, with(line, kAxis, index), i);
  }
}
