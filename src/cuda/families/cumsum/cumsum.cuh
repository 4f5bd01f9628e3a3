// plan::CumSum. A team of kTeam threads has one line. Its lanes in one warp are a group, which has
// one part of the line. The groups add up their parts, learn what lies before them, and then go
// through their parts again.
#include "device/common/elements.cuh"

constexpr Size kLength = extents_of(kInput).along[kAxis];
constexpr int kGroup = smaller(kTeam, 32), kGroups = kTeam / kGroup;
/// So many loads are in flight together.
constexpr int kBatch = is_fixed(kSteps) ? ceil_div(kSteps, ceil_div(kSteps, 12)) : 8;

/// Only unsigned integers wrap around.
using Sum = Choose<is_long_integer(kInput.type), u64, float>::Result;

/// The elements of one thread.
struct Share {
  const Arguments& arguments;
  Element line;

  INLINE int index(int step) const {
    return (threadIdx.x % kTeam / kGroup * kSteps + step) * kGroup + threadIdx.x % kGroup;
  }

  /// A spare team has none, so that every thread reaches the shuffles and the barrier.
  INLINE bool has(int step) const {
    return step < kSteps && index(step) < kLength && line.along[0] < arguments.samples;
  }

  INLINE Element element(int step) const {
    return with(line, kAxis, kReverse ? kLength - 1 - index(step) : index(step));
  }

  INLINE void load(int first, Sum (&values)[kBatch]) const {
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (!has(first + i))
        values[i] = 0;
      else if constexpr (is_long_integer(kInput.type))
        values[i] = load_integer<kInput>(arguments.input, element(first + i));
      else
        values[i] = load_float<kInput>(arguments.input, element(first + i));
    }
  }

  INLINE void store(int step, Sum sum) const {
    if constexpr (is_long_integer(kInput.type))
      store_integer(arguments, element(step), sum);
    else
      finish_element(arguments, element(step), sum);
  }
};

/// The values of the group's lanes up to this one, added up.
INLINE Sum sum_through(Sum value) {
#pragma unroll
  for (int distance = 1; distance < kGroup; distance *= 2) {
    const Sum earlier = __shfl_up_sync(~0u, value, distance, kGroup);
    if (threadIdx.x % kGroup >= distance) value += earlier;
  }
  return value;
}

INLINE Sum of_last_lane(Sum value) {
  return kGroup == 1 ? value : __shfl_sync(~0u, value, kGroup - 1, kGroup);
}

INLINE Sum sum_of_earlier_groups(const Share& share) {
  __shared__ Sum totals[kThreads / 32];
  Sum total = 0;
  for (int first = 0; first < kSteps; first += kBatch) {
    Sum values[kBatch];
    share.load(first, values);
#pragma unroll
    for (const Sum value : values) total += value;
  }
  total = sum_through(total);
  const int warp = threadIdx.x / 32, lane = threadIdx.x % 32, group = warp % kGroups;
  if (lane == 31) totals[warp] = total;
  __syncthreads();
  return of_last_lane(sum_through(lane < group ? totals[warp - group + lane] : 0));
}

extern "C" __global__ __launch_bounds__(kThreads) void cumsum(
    const __grid_constant__ Arguments arguments) {
  constexpr Extents kLines = with(extents_of(kInput), kAxis, 1);
  const Share share{arguments, element_of<kLines, has_channels_inside(kInput)>(
                                   (u64(blockIdx.x) * kThreads + threadIdx.x) / kTeam)};
  await_previous_kernel();

  Sum before = kGroups > 1 ? sum_of_earlier_groups(share) : 0;
  for (int first = 0; first < kSteps; first += kBatch) {
    Sum values[kBatch];
    share.load(first, values);
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const Sum through = sum_through(values[i]);
      Sum own = through;
      if constexpr (kExclusive) {
        const Sum earlier = __shfl_up_sync(~0u, through, 1, kGroup);
        own = threadIdx.x % kGroup > 0 ? earlier : 0;
      }
      if (share.has(first + i)) share.store(first + i, before + own);
      before += of_last_lane(through);
    }
  }
}
