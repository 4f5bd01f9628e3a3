// plan::Scatter with a reduction, where a row has one index. A block lists the updates that fall
// into its segment, in order. Each row belongs to one team of threads, which applies its updates
// from that list, so repeated indices need no atomics and give one result.
#include "families/scatter/segments.cuh"
#include "families/scatter/updates.cuh"

constexpr int kWarps = kThreads / 32, kRuns = kColumns / kRun, kTeams = kThreads / kRuns;
constexpr int kLoads = ceil_div(capped(kUpdateCount, 8 * kThreads), kThreads);
constexpr unsigned kUpdatesOfARound = kThreads * kLoads;

/// An entry is the place in the segment times kUpdatesOfARound, plus the update's number there.
__shared__ unsigned list[kUpdatesOfARound];
__shared__ int counts[kWarps];

INLINE int sum_over_warp(int x) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) x += __shfl_xor_sync(~0u, x, distance);
  return x;
}

/// Returns the length of the list.
INLINE int list_updates(const Arguments& arguments, const Element& corner, int first) {
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const auto number = [&](int i) { return 32 * (warp * kLoads + i) + lane; };
  unsigned places[kLoads];
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const int update = first + number(i);
    const u64 place = update < kUpdateCount ? load_integer<kIndices>(arguments.operand(0),
                                                                     with(corner, kAxis, update)) -
                                                  corner.along[kAxis]
                                            : int(kSegment);
    places[i] = min(place, u64(kSegment));
  }
  int count = 0;
#pragma unroll
  for (const unsigned place : places) count += __popc(__ballot_sync(~0u, place < kSegment));
  if (lane == 0) counts[warp] = count;
  __syncthreads();
  const int listed = lane < kWarps ? counts[lane] : 0;
  int next = sum_over_warp(lane < warp ? listed : 0);
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    const unsigned inside = __ballot_sync(~0u, places[i] < kSegment);
    if (places[i] < kSegment)
      list[next + __popc(inside & ((1u << lane) - 1))] = places[i] * kUpdatesOfARound + number(i);
    next += __popc(inside);
  }
  __syncthreads();
  return sum_over_warp(listed);
}

/// A bit for each of the 32 entries from `first` on that belongs to a team in this warp.
INLINE unsigned entries_of_warp(int first, int length) {
  const int lane = threadIdx.x % 32, leader = threadIdx.x - lane;
  const int team = first + lane < length ? int(list[first + lane] / kUpdatesOfARound % kTeams) : -1;
  return __ballot_sync(~0u, team >= leader / kRuns && team <= (leader + 31) / kRuns);
}

extern "C" __global__ __launch_bounds__(kThreads) void scatter_rows(
    const __grid_constant__ Arguments arguments) {
  const Element corner = corner_of_block();
  const int team = threadIdx.x / kRuns, column = threadIdx.x % kRuns * kRun;
  const int places = team < kTeams && has_column(corner, column)
                         ? min(int(kSegment), kLength - corner.along[kAxis])
                         : 0;
  const auto run_at = [&](int place) {
    return beside(with(corner, kAxis, corner.along[kAxis] + place), column);
  };
  await_previous_kernel();
  // A store between the loads would keep them from overlapping.
  constexpr int kBatch = ceil_div(capped(kSegment, 4 * kTeams), kTeams);
  for (int first = team; first < places; first += kBatch * kTeams) {
    Number values[kBatch][kRun];
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (first + i * kTeams < places)
        load<kInput>(arguments.input, run_at(first + i * kTeams), values[i]);
#pragma unroll
    for (int i = 0; i < kBatch; ++i)
      if (first + i * kTeams < places) store(arguments, run_at(first + i * kTeams), values[i]);
  }

  for (int round = 0; round < kUpdateCount; round += kUpdatesOfARound) {
    const int length = list_updates(arguments, corner, round);
    for (int first = 0; first < length; first += 32)
      for (unsigned left = entries_of_warp(first, length); left != 0; left &= left - 1) {
        const unsigned entry = list[first + __ffs(left) - 1];
        const int place = entry / kUpdatesOfARound;
        if (place % kTeams == team && place < places)
          apply_update<kRun>(arguments, run_at(place), round + entry % kUpdatesOfARound);
      }
  }
}
