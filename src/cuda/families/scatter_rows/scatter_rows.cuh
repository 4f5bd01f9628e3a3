// plan::Scatter with a reduction, where a row has one index. The warps of a block list the updates
// that fall into its segment, in order. Each row belongs to one team of threads, which applies its
// updates from those lists, so repeated indices need no atomics and give one result.
#include "families/scatter/segments.cuh"
#include "families/scatter/updates.cuh"

constexpr int kWarps = kThreads / 32, kRuns = kColumns / kRun, kTeams = kThreads / kRuns;
constexpr int kLoads = smaller(8, ceil_div(kUpdateCount, kThreads));
constexpr unsigned kUpdatesOfAWarp = 32 * kLoads;

/// An entry is the place in the segment times kUpdatesOfAWarp, plus the update's number there.
__shared__ unsigned lists[kWarps][kUpdatesOfAWarp];
__shared__ int counts[kWarps];

INLINE void list_updates(const Arguments& arguments, const Element& corner, int first) {
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  u64 places[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int update = first + warp * kUpdatesOfAWarp + 32 * i + lane;
    places[i] = update < kUpdateCount
                    ? load_integer<kIndices>(arguments.operand(0), with(corner, kAxis, update)) -
                          corner.along[kAxis]
                    : -1;
  }
  int count = 0;
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const unsigned inside = __ballot_sync(~0u, places[i] < kSegment);
    if (places[i] < kSegment)
      lists[warp][count + __popc(inside & ((1u << lane) - 1))] =
          places[i] * kUpdatesOfAWarp + 32 * i + lane;
    count += __popc(inside);
  }
  if (lane == 0) counts[warp] = count;
}

extern "C" __global__ __launch_bounds__(kThreads) void scatter_rows(
    const __grid_constant__ Arguments arguments) {
  const Element corner = corner_of_block();
  const int team = threadIdx.x / kRuns, column = threadIdx.x % kRuns * kRun;
  const int places = team < kTeams && has_column(corner, column)
                         ? min(kSegment, kLength - corner.along[kAxis])
                         : 0;
  const auto run_at = [&](int place) {
    return beside(with(corner, kAxis, corner.along[kAxis] + place), column);
  };
  await_previous_kernel();
  for (int place = team; place < places; place += kTeams)
    copy_input<kRun>(arguments, run_at(place));

  for (int first = 0; first < kUpdateCount; first += kWarps * kUpdatesOfAWarp) {
    list_updates(arguments, corner, first);
    __syncthreads();
    for (int warp = 0; warp < kWarps; ++warp)
      for (int i = 0; i < counts[warp]; ++i) {
        const int place = lists[warp][i] / kUpdatesOfAWarp;
        if (place % kTeams == team && place < places)
          apply_update<kRun>(arguments, run_at(place),
                             first + warp * kUpdatesOfAWarp + lists[warp][i] % kUpdatesOfAWarp);
      }
    __syncthreads();
  }
}
