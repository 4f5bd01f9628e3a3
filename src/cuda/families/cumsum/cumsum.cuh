// plan::CumSum. A team of kTeam threads has one line, and each member a run of it. The members add
// up their runs, learn what lies before them, and then go through their runs again.
#include "device/common/elements.cuh"

constexpr int kLength = extents_of(kInput).along[kAxis], kRun = ceil_div(kLength, kTeam);

/// Only unsigned integers wrap around.
using Sum = Choose<is_long_integer(kInput.type), u64, float>::Result;

INLINE Sum load(const Arguments& arguments, const Element& at) {
  if constexpr (is_long_integer(kInput.type))
    return load_integer<kInput>(arguments.input, at);
  else
    return load_float<kInput>(arguments.input, at);
}

/// The totals of the team's earlier members, added up.
INLINE Sum sum_before(Sum total) {
  __shared__ Sum totals[kThreads];
  const int member = threadIdx.x % kTeam;
  totals[threadIdx.x] = total;
  __syncthreads();
#pragma unroll
  for (int distance = 1; distance < kTeam; distance *= 2) {
    if (member >= distance) total += totals[threadIdx.x - distance];
    __syncthreads();
    totals[threadIdx.x] = total;
    __syncthreads();
  }
  return member > 0 ? totals[threadIdx.x - 1] : 0;
}

extern "C" __global__ __launch_bounds__(kThreads) void cumsum(
    const __grid_constant__ Arguments arguments) {
  constexpr Element kLines = with(extents_of(kInput), kAxis, 1);
  const Element line = element_of<kLines, kInput.channel_stride == 1>(
      (u64(blockIdx.x) * kThreads + threadIdx.x) / kTeam);
  // A spare team has empty runs, so that every thread reaches the barriers.
  const int first = threadIdx.x % kTeam * kRun;
  const int end = line.along[0] < arguments.samples ? min(first + kRun, kLength) : 0;
  const auto element = [&](int step) {
    return with(line, kAxis, kReverse ? kLength - 1 - step : step);
  };
  await_previous_kernel();

  Sum sum = 0;
  if constexpr (kTeam > 1) {
    for (int step = first; step < end; ++step) sum += load(arguments, element(step));
    sum = sum_before(sum);
  }
  for (int step = first; step < end; ++step) {
    const Sum before = sum;
    sum += load(arguments, element(step));
    if constexpr (is_long_integer(kInput.type))
      store_integer(arguments, element(step), kExclusive ? before : sum);
    else
      finish_element(arguments, element(step), kExclusive ? before : sum);
  }
}
