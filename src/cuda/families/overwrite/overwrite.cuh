// plan::Scatter without a reduction. A block first finds the last update of each place in its
// segment, and then writes every element once.
#include "families/scatter/segments.cuh"

constexpr View kIndices = kOperands[0], kUpdates = kOperands[1], kResult = kOutputs[0];
constexpr Size kLength = extents_of(kInput).along[kAxis];
constexpr Size kUpdateCount = extents_of(kUpdates).along[kAxis];
/// Lines with indices of their own.
constexpr int kLines = is_always(kIndices.width_stride, 0) ? 1 : kColumns;

__shared__ int last_updates[capped(kSegment, kMostPlaces / kLines) * kLines];

INLINE void find_last_updates(const Arguments& arguments, const Element& corner) {
  constexpr int kAtOnce = 4, kUpdatesInRound = kThreads / kLines;
  const int line = threadIdx.x % kLines;
  if (!has_column(corner, line)) return;
  for (int first = threadIdx.x / kLines; first < kUpdateCount; first += kAtOnce * kUpdatesInRound) {
    // Repeating the last update does no harm, and lets the loads overlap.
    const auto update = [&](int i) { return min(first + i * kUpdatesInRound, kUpdateCount - 1); };
    u64 places[kAtOnce];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      places[i] = load_integer<kIndices>(arguments.operand(0),
                                         with(beside(corner, line), kAxis, update(i))) -
                  corner.along[kAxis];
#pragma unroll
    for (int i = 0; i < kAtOnce; ++i)
      if (places[i] < kSegment) atomicMax(&last_updates[places[i] * kLines + line], update(i));
  }
}

/// A run lies within one place, or else is one element.
INLINE void write_run(const Arguments& arguments, const Element& at, int update) {
  const Element from = with(at, kAxis, update);
  if constexpr (is_long_integer(kInput.type)) {
    store_integer(arguments, at,
                  update < 0 ? load_integer<kInput>(arguments.input, at)
                             : load_integer<kUpdates>(arguments.operand(1), from));
  } else {
    float values[kRun];
    if (update < 0)
      load_along_width<kInput>(arguments.input, at, values);
    else
      load_along_width<kUpdates>(arguments.operand(1), from, values);
    finish_along_width<kOperandCount>(arguments, at, values);
  }
}

extern "C" __global__ __launch_bounds__(kThreads) void overwrite(
    const __grid_constant__ Arguments arguments) {
  const Element corner = corner_of_block();
  for (int i = threadIdx.x; i < kSegment * kLines; i += kThreads) last_updates[i] = -1;
  await_previous_kernel();
  __syncthreads();
  find_last_updates(arguments, corner);
  __syncthreads();

  constexpr int kRuns = kColumns / kRun;
  const int places = min(int(kSegment), max(kLength - corner.along[kAxis], 0));
  for (unsigned item = threadIdx.x; item < places * kRuns; item += kThreads) {
    const int place = item / kRuns, column = item % kRuns * kRun;
    if (!has_column(corner, column)) continue;
    const Element at = beside(with(corner, kAxis, corner.along[kAxis] + place), column);
    write_run(arguments, at, last_updates[place * kLines + column % kLines]);
  }
}
